"""A PSS/E .raw file of version 32, 33 or 34, divided into its header and the records of each section."""

from collections.abc import Iterator
from pathlib import Path

from cosim.grids.errors import GridFileError
from cosim.models.dynamic.psse.records import Line, PsseRecord, lines_of

VERSIONS = (32, 33, 34)
_SECTIONS = (
    *("bus", "load", "fixed shunt", "generator", "branch", "switching device", "transformer", "area"),
    *("two-terminal DC line", "VSC DC line", "impedance correction", "multi-terminal DC line", "multi-section line"),
    *("zone", "inter-area transfer", "owner", "FACTS device", "switched shunt", "GNE device", "induction machine"),
    "substation",
)
_LINES_A_RECORD = {"two-terminal DC line": 3, "VSC DC line": 3}
_OWNERS = "O1 F1 O2 F2 O3 F3 O4 F4"
_MORE_RATINGS = " ".join(f"RATE{number}" for number in range(4, 13))
_RATINGS = "RATE1=0 RATE2=0 RATE3=0"
_LAYOUTS = {
    "bus": "I NAME BASKV=0 IDE=1 AREA ZONE OWNER VM=1 VA=0 NVHI=1.1 NVLO=0.9",
    "load": "I ID=1 STATUS=1 AREA ZONE PL=0 QL=0 IP=0 IQ=0 YP=0 YQ=0 OWNER SCALE INTRPT DGENP=0 DGENQ=0 DGENM=0",
    "fixed shunt": "I ID=1 STATUS=1 GL=0 BL=0",
    "generator": "I ID=1 PG=0 QG=0 QT=9999 QB=-9999 VS=1 IREG=0 MBASE=0 ZR=0 ZX=1 RT=0 XT=0 GTAP=1 STAT=1 RMPCT "
    f"PT=9999 PB=-9999 {_OWNERS} WMOD=0",
    "branch": f"I J CKT=1 R=0 X B=0 {_RATINGS} GI=0 BI=0 GJ=0 BJ=0 ST=1",
    "transformer": "I J K=0 CKT=1 CW=1 CZ=1 CM=1 MAG1=0 MAG2=0 NMETR NAME STAT=1",
    "impedances": "R1-2=0 X1-2 SBASE1-2=0 R2-3=0 X2-3 SBASE2-3=0 R3-1=0 X3-1 SBASE3-1=0 VMSTAR=1 ANSTAR=0",
    "winding": f"WINDV=0 NOMV=0 ANG=0 {_RATINGS} COD=0 CONT RMA RMI VMA VMI NTP TAB=0",
    "area": "I ISW=0",
    "two-terminal DC line": "NAME MDC=0",
    "VSC DC line": "NAME MDC=1",
    "FACTS device": "NAME I J MODE=1",
    "switched shunt": "I MODSW=1 ADJM STAT=1 VSWHI VSWLO SWREM RMPCT RMIDNT BINIT=0",
    "induction machine": "NAME ID STAT=1",
}
_LAYOUTS_34 = _LAYOUTS | {
    "branch": f"I J CKT=1 R=0 X B=0 NAME {_RATINGS} {_MORE_RATINGS} GI=0 BI=0 GJ=0 BJ=0 ST=1",
    "switching device": f"I J CKT=1 X=0.0001 {_RATINGS} {_MORE_RATINGS} ST=1",
    "winding": f"WINDV=0 NOMV=0 ANG=0 {_RATINGS} {_MORE_RATINGS} COD=0 CONT RMA RMI VMA VMI NTP TAB=0",
}


class Sections:
    """The records of a .raw file by section, such as `sections["bus"]`.

    Of a record with several lines, that gives only the first. `transformers` has all lines of each transformer.
    """

    def __init__(self, path: Path) -> None:
        lines = lines_of(path)
        self.header = _header(next((line for line in lines if line.text.strip()), Line(path.name, "")))
        self.transformers: list[list[PsseRecord]] = []
        self._records: dict[str, list[PsseRecord]] = {name: [] for name in _SECTIONS}
        self._layouts = _LAYOUTS_34 if self.header["REV"] == 34 else _LAYOUTS
        next(lines, None), next(lines, None)  # The two lines of the title may be empty.
        self._lines = self._data(lines)
        for name in _SECTIONS:
            if (name != "switching device" or self.header["REV"] == 34) and not self._read(name, path):
                break

    def __getitem__(self, section: str) -> list[PsseRecord]:
        return self._records[section]

    def _data(self, lines: Iterator[Line]) -> Iterator[tuple[str, list[str]]]:
        """The place and the values of each line from the first bus on.

        Before that, version 34 may have the settings of PSS/E's solvers, which begin with a keyword and end with 0.
        """
        begun = self.header["REV"] != 34
        for line in lines:
            if (values := line.split()[0]) and (begun := begun or (values[0].isdigit() and values[0] != "0")):
                yield line.place, values

    def _read(self, name: str, path: Path) -> bool:
        """Reads one section. Returns whether more may follow."""
        for place, values in self._lines:
            if values[0] == "0" or values == ["Q"] or values == ["q"]:
                return values[0] == "0"
            self._records[name].append(record := PsseRecord(place, values, self._layouts.get(name, "NAME")))
            if name == "transformer":
                kinds = ["impedances"] + ["winding"] * (3 if record["K"] else 2)
                self.transformers.append([record, *(self._continued(record, kind) for kind in kinds)])
            for _ in range(_LINES_A_RECORD.get(name, 1) - 1):
                self._continued(record, name)
        if self._records[name] or _SECTIONS.index(name) <= _SECTIONS.index("transformer"):
            raise GridFileError(f"{path.name} ends within its {name} data; copy it again, or end it with a line `Q`")
        return False

    def _continued(self, first: PsseRecord, kind: str) -> PsseRecord:
        for place, values in self._lines:
            return PsseRecord(place, values, self._layouts[kind])
        raise first.error("the file ends within this record", "copy it again")


def _header(line: Line) -> PsseRecord:
    header = PsseRecord(line.place, line.split()[0], "IC=0 SBASE=100 REV=0 XFRRAT NXFRAT BASFRQ=0")
    remedy = f"versions {VERSIONS[0]} to {VERSIONS[-1]} are read, so save it as one of those"
    if not header.text("IC").isdigit() or not line.text.strip():
        raise header.error("this is not the first line of a PSS/E case", "it should begin like `0, 100.0, 33`")
    if not header["REV"]:
        raise header.error("no version follows the base power, as in PSS/E version 30 and older", remedy)
    if header["REV"] not in VERSIONS:
        raise header.error(f"this is PSS/E version {header['REV']:g}", remedy)
    if header["IC"]:
        raise header.error("IC is not 0, so the file holds only changes to another case", "save the whole case")
    if header["SBASE"] <= 0 or header["BASFRQ"] < 0:
        raise header.error("the base power or the base frequency is not positive", "correct it")
    return header
