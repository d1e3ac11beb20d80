"""The commands, options, classes and properties of OpenDSS, and what the reader does with each.

Each list is in OpenDSS's own order, which decides what an abbreviation or a value without a name stands for. A plain
word is used. One after `-` cannot change a power flow and is left out, one after `!` is refused, and one after `@`
names a file of numbers, which we read. A word that is in no list is refused too.
"""

from dataclasses import dataclass
from functools import cache

USED, SKIPPED, REFUSED, FILE = "", "-", "!", "@"

_COMMANDS = """
new edit more m ~ select -save -show solve enable disable -plot -reset compile set -dump open close redirect -help -quit
-? !next -panel -sample clear -about calcvoltagebases setkvbase -buildy -get -init -export -fileedit -voltages -currents
-powers -seqvoltages -seqcurrents -seqpowers -losses -phaselosses -cktlosses !allocateloads -formedit -totals !capacity
-classes -userclasses -zsc -zsc10 -zscrefresh -ysc -puvoltages -varvalues -varnames buscoords makebuslist !makeposseq
!reduce -interpolate -alignfile -top -rotate -vdiff -summary !distribute -di_plot -comparecases -yearlycurves cd
-visualize -closedi !doscmd !estimate !reconductor !_initsnap !_solvenocontrol !_samplecontrols !_docontrolactions
-_showcontrolqueue !_solvedirect !_solvepflow -addbusmarker -uuids setloadandgenkv -cvrtloadshapes -nodediff !rephase
setbusxy !updatestorage !obfuscate latlongcoords batchedit -pstcalc -variable -reprocessbuses -clearbusmarkers -relcalc
var -cleanup !finishtimestep -nodelist !connect !disconnect !remove -calcincmatrix -calcincmatrix_o -refine_buslevels
-calclaplacian -exportoverloads -exportvviolations -zsc012 -allpceatbus -allpdeatbus -totalpowers -giscoords clearall
-comhelp !newactor -wait !solveall !abort !clone
"""
_OPTIONS = """
!type !element -hour -sec !year !frequency -stepsize mode -random -number -time !class !object !circuit -editor
tolerance maxiterations -h loadmodel loadmult normvminpu normvmaxpu -emergvminpu -emergvmaxpu -%mean -%stddev -ldcurve
-%growth -genkw -genpf -capkvar -addtype !allowduplicates -zonelock -ueweight -lossweight -ueregs -lossregs voltagebases
algorithm -trapezoidal -autobuslist controlmode -tracecontrol genmult -defaultdaily -defaultyearly allocationfactors
cktmodel -pricesignal -pricecurve -terminal basefrequency -harmonics maxcontroliter -bus datapath -keeplist
-reduceoption -demandinterval %normal -diverbose -casename -markercode -nodewidth -log -recorder -overloadreport
-voltexceptionreport cfactors -showexport -numallociterations defaultbasefrequency -markswitches -switchmarkercode
-daisysize -marktransformers -transmarkercode -transmarkersize -loadshapeclass earthmodel -querylog -markcapacitors
-markregulators -markpvsystems -markstorage -capmarkercode -regmarkercode -pvmarkercode -storemarkercode -capmarkersize
-regmarkersize -pvmarkersize -storemarkersize -neglectloady -markfuses -fusemarkercode -fusemarkersize -markreclosers
-reclosermarkercode -reclosermarkersize -registryupdate -markrelays -relaymarkercode -relaymarkersize -processtime
-totaltime -steptime -sampleenergymeters miniterations -dssvisualizationtool -keepload -zmag !seasonrating -seasonsignal
-linetypes -eventlogdefault longlinecorrection -showreports -numcpus -numcores -numactors !activeactor -cpu
-actorprogress -parallel -concatenatereports -numanodes
"""

_FILES = "@csvfile @sngfile @dblfile"
_WIRE = "rdc rac runits gmrac gmrunits radius radunits normamps emergamps diam -seasons -ratings capradius like"
_CABLE = f"epsr inslayer diains diacable {_WIRE}"
_END = "basefreq enabled like"
_BRANCH = f"normamps emergamps -faultrate -pctperm -repair {_END}"
_HEAT = "-thermal -n -m -flrise -hsrise"
_INVERTER = (
    f"-kvdc -kp -pitol -safevoltage -safemode -dynamiceq -dynout controlmode -amplimit -amplimitgain -spectrum {_END}"
)
_PROTECTS = "monitoredobj monitoredterm switchedobj switchedterm"
_PROPERTIES = {
    "linecode": """nphases r1 x1 r0 x0 c1 c0 units rmatrix xmatrix cmatrix basefreq normamps emergamps -faultrate
        -pctperm -repair kron rg xg rho neutral b1 b0 -seasons -ratings -linetype like""",
    "loadshape": f"""npts interval mult hour -mean -stddev {_FILES} action qmult useactual pmax qmax sinterval minterval
        pbase qbase pmult @pqcsvfile -memorymapping interpolation like""",
    "tshape": f"npts interval temp hour -mean -stddev {_FILES} sinterval minterval -action like",
    "xycurve": f"npts points yarray xarray {_FILES} -x -y xshift yshift xscale yscale like",
    "tcc_curve": "npts c_array t_array like",
    "wiredata": _WIRE,
    "cndata": f"k diastrand gmrstrand rstrand {_CABLE}",
    "tsdata": f"diashield tapelayer tapelap {_CABLE}",
    "linespacing": "nconds nphases x h units like",
    "linegeometry": """nconds nphases cond wire x h units normamps emergamps reduce spacing wires cncable tscable
        cncables tscables -seasons -ratings -linetype like""",
    "xfmrcode": f"""phases windings wdg conn kv kva tap %r rneut xneut conns kvs kvas taps xhl xht xlt xscarray {_HEAT}
        %loadloss %noloadloss normhkva emerghkva maxtap mintap numtaps %imag ppm_antifloat %rs x12 x13 x23 -rdcohms
        -seasons -ratings like""",
    "line": f"""bus1 bus2 linecode length phases r1 x1 r0 x0 c1 c0 rmatrix xmatrix cmatrix switch rg xg rho geometry
        units spacing wires earthmodel cncables tscables b1 b0 -seasons -ratings -linetype {_BRANCH}""",
    "vsource": f"""bus1 basekv pu angle frequency phases mvasc3 mvasc1 x1r1 x0r0 isc3 isc1 r1 x1 r0 x0 -scantype
        sequence bus2 z1 z0 z2 puz1 puz0 puz2 basemva yearly daily duty model puzideal -spectrum {_END}""",
    "load": f"""phases bus1 kv kw pf model yearly daily duty -growth conn kvar rneut xneut status -class vminpu vmaxpu
        -vminnorm -vminemerg xfkva allocationfactor kva -%mean -%stddev cvrwatts cvrvars kwh kwhdays cfactor !cvrcurve
        -numcust zipv -%seriesrl -relweight vlowpu -puxharm -xrharm -spectrum {_END}""",
    "transformer": f"""phases windings wdg bus conn kv kva tap %r rneut xneut buses conns kvs kvas taps xhl xht xlt
        xscarray {_HEAT} %loadloss %noloadloss normhkva emerghkva -sub maxtap mintap numtaps -subname %imag
        ppm_antifloat %rs -bank xfmrcode xrconst x12 x13 x23 leadlag -wdgcurrents -core -rdcohms -seasons -ratings
        {_BRANCH}""",
    "capacitor": f"bus1 bus2 phases kvar kv conn cmatrix cuf r xl harm numsteps states {_BRANCH}",
    "reactor": f"bus1 bus2 phases kvar kv conn rmatrix xmatrix parallel r x rp z1 z2 z0 z rcurve lcurve lmh {_BRANCH}",
    "generator": f"""phases bus1 kv kw pf kvar model vminpu vmaxpu yearly daily duty dispmode dispvalue conn status
        -class vpu maxkvar minkvar pvfactor forceon kva mva -xd -xdp -xdpp -h -d !usermodel -userdata !shaftmodel
        -shaftdata dutystart -debugtrace balanced -xrdp usefuel fuelkwh %fuel %reserve -refuel -dynamiceq -dynout
        -spectrum {_END}""",
    "storage": f"""phases bus1 kv conn kw kvar pf kva %cutin %cutout effcurve varfollowinverter kvarmax kvarmaxabs
        wattpriority pfpriority %pminnovars %pminkvarmax kwrated %kwrated kwhrated kwhstored %stored %reserve state
        %discharge %charge %effcharge %effdischarge %idlingkw -%idlingkvar %r %x model vminpu vmaxpu balanced
        limitcurrent yearly daily duty dispmode dischargetrigger chargetrigger timechargetrig -class !dynadll -dynadata
        !usermodel -userdata -debugtrace {_INVERTER}""",
    "pvsystem": f"""phases bus1 kv irradiance pmpp %pmpp temperature pf conn kvar kva %cutin %cutout effcurve p-tcurve
        %r %x model vminpu vmaxpu balanced limitcurrent yearly daily duty tyearly tdaily tduty -class !usermodel
        -userdata -debugtrace varfollowinverter dutystart wattpriority pfpriority %pminnovars %pminkvarmax kvarmax
        kvarmaxabs {_INVERTER}""",
    "regcontrol": f"""transformer winding vreg band ptratio ctprim r x bus delay reversible revvreg revband revr revx
        tapdelay -debugtrace maxtapchange inversetime tapwinding vlimit ptphase revthreshold revdelay revneutral
        -eventlog remoteptratio tapnum reset ldc_z rev_z cogen {_END}""",
    "capcontrol": f"""element terminal capacitor type ptratio ctratio onsetting offsetting delay voltoverride vmax vmin
        delayoff deadtime ctphase ptphase vbus -eventlog !usermodel -userdata pctminkvar reset !controlsignal {_END}""",
    "invcontrol": f"""derlist mode combimode vvc_curve1 hysteresis_offset voltage_curvex_ref avgwindowlen voltwatt_curve
        dbvmin dbvmax argralowv argrahiv dynreacavgwindowlen deltaq_factor voltagechangetolerance varchangetolerance
        voltwattyaxis rateofchangemode lpftau risefalllimit deltap_factor -eventlog refreactivepower
        activepchangetolerance monvoltagecalc !monbus -monbusesvbase voltwattch_curve wattpf_curve wattvar_curve
        -vv_refreactivepower pvsystemlist vsetpoint controlmodel {_END}""",
    "swtcontrol": f"switchedobj switchedterm action lock delay normal state reset {_END}",
    "fuse": f"{_PROTECTS} fusecurve ratedcurrent delay action normal state {_END}",
    "recloser": f"""{_PROTECTS} numfast phasefast phasedelayed groundfast grounddelayed phasetrip groundtrip phaseinst
        groundinst reset shots recloseintervals delay action tdphfast tdgrfast tdphdelayed tdgrdelayed normal state
        {_END}""",
    "relay": f"""{_PROTECTS} type phasecurve groundcurve phasetrip groundtrip tdphase tdground phaseinst groundinst
        reset shots recloseintervals delay overvoltcurve undervoltcurve kvbase 47%pickup 46baseamps 46%pickup 46isqt
        variable overtrip undertrip breakertime action z1mag z1ang z0mag z0ang mphase mground -eventlog -debugtrace
        distreverse normal state doc_tiltanglelow doc_tiltanglehigh doc_tripsettinglow doc_tripsettinghigh
        doc_tripsettingmag doc_delayinner doc_phasecurveinner doc_phasetripinner doc_tdphaseinner doc_p1blocking
        {_END}""",
}
CLASSES = tuple(_PROPERTIES)
SKIPPED_CLASSES = ("monitor", "energymeter", "sensor", "spectrum", "priceshape", "growthshape", "dynamicexp")
PROTECTION = ("swtcontrol", "fuse", "recloser", "relay")
RUNS_CODE = ("doscmd", "usermodel", "shaftmodel", "dynadll")


@dataclass(frozen=True)
class Words:
    """One list. `treatment` has each word's mark."""

    names: tuple[str, ...]
    treatment: dict[str, str]

    def find(self, word: str) -> str | None:
        """The name that `word` is, or else the first that begins with it."""
        word = word.lower()
        return word if word in self.treatment else next((n for n in self.names if word and n.startswith(word)), None)


def _words(text: str) -> Words:
    treatment = {word.lstrip("-!@"): word[0] if word[0] in "-!@" else USED for word in text.split()}
    return Words(tuple(treatment), treatment)


COMMANDS, OPTIONS = _words(_COMMANDS), _words(_OPTIONS)


@cache
def properties(kind: str) -> Words:
    """The properties of one of `CLASSES`."""
    return _words(_PROPERTIES[kind])
