name: vllm-compat scan
description: Find what a vLLM release breaks in a plugin, without installing either.

inputs:
  source:
    description: The plugin, as a folder, a wheel, an sdist or name==version.
    default: "."
  base:
    description: The vLLM that the plugin was written for. By default it is read from the plugin's pins.
    default: ""
  vllm:
    description: The releases, wheels or checkouts to scan against, one to a line.
    default: latest
  baseline:
    description: A file of accepted findings, as --write-baseline writes it.
    default: ""
  exclude:
    description: Globs of files to skip, one to a line.
    default: ""
  strict:
    description: Whether to fail also on changed bodies, undecided sites and what the base breaks.
    default: "false"
  html:
    description: A file to write the HTML report to.
    default: ""
  sarif:
    description: A file to write SARIF to, for code scanning.
    default: ""
  python-version:
    description: The Python that reads the code. It must know the syntax of the plugin and of vLLM.
    default: "3.13"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false

    # With -I, no module in the workspace can stand in for venv, pip or the scanner.
    - id: install
      name: Install vllm-compat
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        venv=$(mktemp -d "$RUNNER_TEMP/vllm-compat.XXXXXX")
        "$PYTHON" -I -m venv "$venv"
        "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check "${GITHUB_ACTION_PATH}[check]"
        echo "python=$venv/bin/python" >> "$GITHUB_OUTPUT"

    # Inputs arrive as variables and are joined to their options, so that they stay text.
    - id: scan
      name: Scan
      shell: bash
      env:
        PYTHON: ${{ steps.install.outputs.python }}
        SOURCE: ${{ inputs.source }}
        BASE: ${{ inputs.base }}
        RELEASES: ${{ inputs.vllm }}
        BASELINE: ${{ inputs.baseline }}
        EXCLUDE: ${{ inputs.exclude }}
        STRICT: ${{ inputs.strict }}
        HTML: ${{ inputs.html }}
        SARIF: ${{ inputs.sarif }}
      run: |
        options=(--format github)
        add_each_line() {
          while IFS=$' \t\r' read -r value; do
            if [[ -n $value ]]; then options+=("$1=$value"); fi
          done <<< "$2"
        }
        add_each_line --base "$BASE"
        add_each_line --vllm "${RELEASES:-latest}"
        add_each_line --baseline "$BASELINE"
        add_each_line --exclude "$EXCLUDE"
        add_each_line --html "$HTML"
        add_each_line --sarif "$SARIF"
        case $STRICT in
          true | True | TRUE) options+=(--strict) ;;
          false | False | FALSE | "") ;;
          *) echo "::error::The input 'strict' must be true or false." && exit 2 ;;
        esac
        "$PYTHON" -I -m vllm_compat scan "${options[@]}" -- "${SOURCE:-.}"
