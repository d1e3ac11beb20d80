"""The PSS/E dynamic models that are read: the fields of each one's record, under the names that ANDES gives them."""

from typing import NamedTuple


class Kind(NamedTuple):
    """A kind of model, of which a generator has at most one."""

    name: str
    parent: str | None = None
    """The name of the kind that it is attached to."""
    link: str = "gen"
    """ANDES's parameter that names the parent."""


MACHINE = Kind("machine")
CONVERTER = Kind("converter")
EXCITER = Kind("exciter", "machine", "syn")
GOVERNOR = Kind("governor", "machine", "syn")
STABILISER = Kind("stabiliser", "exciter", "avr")
_SATURATION = "E1 SE1 E2 SE2"
_DC = "TR KA TA TB TC VRMAX VRMIN KE TE"

MODELS: dict[str, tuple[Kind, str]] = {
    "GENCLS": (MACHINE, "H D"),
    "GENROU": (MACHINE, "Td10 Td20 Tq10 Tq20 H D xd xq xd1 xq1 xd2 xl S10 S12"),
    "ESDC1A": (EXCITER, f"{_DC} KF TF1 - {_SATURATION}"),
    "ESDC2A": (EXCITER, f"{_DC} KF TF1 - {_SATURATION}"),
    "ESST1A": (EXCITER, "UELc VOSc TR VIMAX VIMIN TC TB TC1 TB1 KA TA VAMAX VAMIN VRMAX VRMIN KC KF TF KLR ILR"),
    "ESST3A": (EXCITER, "TR VIMAX VIMIN KM TC TB KA TA VRMAX VRMIN KG KP KI VBMAX KC XL VGMAX THETAP TM VMMAX VMMIN"),
    "ESST4B": (EXCITER, "TR KPR KIR VRMAX VRMIN TA KPM KIM VMMAX VMMIN KG KP KI VBMAX KC XL THETAP"),
    "EXAC1": (EXCITER, f"TR TB TC KA TA VRMAX VRMIN TE KF TF KC KD KE {_SATURATION}"),
    "EXAC2": (EXCITER, f"TR TB TC KA TA VAMAX VAMIN KB VRMAX VRMIN TE KL KH KF TF KC KD KE VLR {_SATURATION}"),
    "EXAC4": (EXCITER, "TR VIMAX VIMIN TC TB KA TA VRMAX VRMIN KC"),
    "EXDC2": (EXCITER, f"{_DC} KF1 TF1 - {_SATURATION}"),
    "EXST1": (EXCITER, "TR VIMAX VIMIN TC TB KA TA VRMAX VRMIN KC KF TF"),
    "IEEET1": (EXCITER, f"TR KA TA VRMAX VRMIN KE TE KF TF - {_SATURATION}"),
    "IEEET3": (EXCITER, "TR KA TA VRMAX VRMIN TE KF TF KP KI VBMAX KE"),
    "IEEEX1": (EXCITER, f"{_DC} KF1 TF1 - {_SATURATION}"),
    "SEXS": (EXCITER, "TATB TB K TE EMIN EMAX"),
    "GAST": (GOVERNOR, "R T1 T2 T3 AT KT VMAX VMIN Dt"),
    "HYGOV": (GOVERNOR, "R r Tr Tf Tg VELM GMAX GMIN Tw At Dt qNL"),
    "IEEEG1": (GOVERNOR, "JBUS JID K T1 T2 T3 UO UC PMAX PMIN T4 K1 K2 T5 K3 K4 T6 K5 K6 T7 K7 K8"),
    "IEESGO": (GOVERNOR, "T1 T2 T3 T4 T5 T6 K1 K2 K3 PMAX PMIN"),
    "TGOV1": (GOVERNOR, "R T1 VMAX VMIN T2 T3 Dt"),
    "IEEEST": (STABILISER, "MODE busr A1 A2 A3 A4 A5 A6 T1 T2 T3 T4 T5 T6 KS LSMAX LSMIN VCU VCL"),
    "ST2CUT": (STABILISER, "MODE busr MODE2 busr2 K1 K2 T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 LSMAX LSMIN VCU VCL"),
    "REGCA1": (CONVERTER, "Lvplsw Tg Rrpwr Brkpt Zerox Lvpl1 Volim Lvpnt1 Lvpnt0 Iolim Tfltr Khv Iqrmax Iqrmin -"),
    "REECA1": (
        Kind("electrical control", "converter", "reg"),
        "busr PFFLAG VFLAG QFLAG PFLAG PQFLAG Vdip Vup Trv dbd1 dbd2 Kqv Iqh1 Iql1 Vref0 Iqfrz Thld Thld2 Tp QMax QMin "
        "VMAX VMIN Kqp Kqi Kvp Kvi Vref1 Tiq dPmax dPmin PMAX PMIN Imax Tpord "
        "Vq1 Iq1 Vq2 Iq2 Vq3 Iq3 Vq4 Iq4 Vp1 Ip1 Vp2 Ip2 Vp3 Ip3 Vp4 Ip4",
    ),
    "REECB1": (
        Kind("electrical control", "converter", "reg"),
        "busr PFFLAG VFLAG QFLAG PQFLAG Vdip Vup Trv dbd1 dbd2 Kqv Iqh1 Iql1 Vref0 Tp QMax QMin VMAX VMIN "
        "Kqp Kqi Kvp Kvi Tiq dPmax dPmin PMAX PMIN Imax Tpord",
    ),
    "REPCA1": (
        Kind("plant control", "electrical control", "ree"),
        "busr FROM TO CKT VCFlag RefFlag Fflag Tfltr Kp Ki Tft Tfv Vfrz Rc Xc Kc emax emin dbd1 dbd2 Qmax Qmin "
        "Kpg Kig Tp fdbd1 fdbd2 femax femin Pmax Pmin Tg Ddn Dup",
    ),
    "WTDTA1": (Kind("drive train", "electrical control", "ree"), "H DAMP Htfrac Freq1 Dshaft"),
    "WTARA1": (Kind("aerodynamic model", "drive train", "rego"), "Ka theta0"),
    "WTPTA1": (Kind("pitch control", "aerodynamic model", "rea"), "Kiw Kpw Kic Kpc Kcc Tp thmax thmin dthmax dthmin"),
    "WTTQA1": (
        Kind("torque control", "pitch control", "rep"),
        "Tflag Kpp Kip Tp Twref Temax Temin p1 sp1 p2 sp2 p3 sp3 p4 sp4 Tn",
    ),
}
"""Each model's kind and fields, listed after the kind that it is attached to. A field `-` has no effect in PSS/E."""

NEAREST = {
    "GENSAL": "GENROU",
    "GENSAE": "GENROU",
    "GENROE": "GENROU",
    "SCRX": "SEXS",
    "ESAC1A": "EXAC1",
    "GGOV1": "TGOV1",
}
"""For some models that are not read, the most similar one that is."""

TO_SYSTEM_BASE = {"IEEEG1": {"UO": 1, "UC": 1}, "IEESGO": {"K1": 1}, "HYGOV": {"Tw": -1, "Dt": -1}}
"""Values that PSS/E has on the machine's base and ANDES on the system's, with the exponent of MBASE / SBASE."""

EVENTS = {"TOGGLE": ("Toggle", "model - dev t"), "FAULT": ("Fault", "bus - tf tc xf rf")}
"""ANDES's own additions to the format, with all their fields."""
