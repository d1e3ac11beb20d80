site_name: gridloop
site_description: A testbed for grid control
site_dir: build/site
strict: true
# Plain file names, so that the built site also opens from disk.
use_directory_urls: false
exclude_docs: site/hooks.py
hooks: [docs/site/hooks.py]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  palette: {primary: blue grey}
  features: [navigation.sections, navigation.tabs, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            show_attribute_values: false
            merge_init_into_class: true
            show_if_no_docstring: true
            members_order: source
            filters: ["!^_"]
            separate_signature: true
            show_signature_annotations: true
            line_length: 90

nav:
  - Start:
      - index.md
      - tutorial.md
      - limitations.md
      - glossary.md
  - How-to guides:
      - how-to/own-grid.md
      - how-to/python.md
      - how-to/compare-controllers.md
      - how-to/test-failures.md
      - how-to/hosting-capacity.md
      - how-to/train-agents.md
      - how-to/run-on-machines.md
      - how-to/build-a-lab.md
      - how-to/connect-a-device.md
  - Manual:
      - Simulating:
          - scenarios.md
          - grid-files.md
          - profiles.md
          - disturbances.md
          - learned.md
          - model.md
          - limits.md
          - heat-pumps.md
          - cars.md
          - three-phase.md
          - opendss.md
          - dynamics.md
      - Results:
          - results.md
          - explorer.md
          - console.md
          - operating.md
          - studies.md
      - Controlling:
          - controllers.md
          - network.md
          - metering.md
          - tracking.md
          - switching.md
          - three-phase-control.md
          - training.md
          - gymnasium.md
          - policy.md
      - Other simulators:
          - mosaik.md
          - fmi.md
          - helics.md
      - Several machines:
          - nodes.md
          - deployment.md
      - Hardware:
          - hardware.md
          - recovery.md
          - protocols.md
          - point-lists.md
          - sunspec.md
          - iec104.md
          - dnp3.md
          - synchrophasors.md
          - opcua.md
          - ocpp.md
  - Methods:
      - objectnet.md
      - methods/scheduling-rule.md
      - methods/adaptive-critics.md
      - methods/safety-step.md
      - optimal.md
      - admm.md
      - methods/generator-control.md
      - identification.md
      - diagnosis.md
      - experience.md
  - Reference:
      - Scenario keys: reference.md
      - commands.md
      - api.md
      - protocol.md
      - benchmarks.md
  - Contributing:
      - contributing.md
      - adding-a-device.md
      - architecture.md
