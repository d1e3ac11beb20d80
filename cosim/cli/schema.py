import json
from argparse import Namespace

from cosim.scenario.reference import json_schema, reference_page


def main(options: Namespace) -> int:
    print(reference_page().rstrip() if options.markdown else json.dumps(json_schema(), indent=1))
    return 0
