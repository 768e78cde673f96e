# Sourced by the other tools. It moves to the project's root.

cd "$(dirname "$0")/.."
export ORT_DISABLE_TELEMETRY=1
PYTHON=${PYTHON:-$(command -v "python$(cat .python-version)" || echo python3)}
PYTHON=$("$PYTHON" -c 'import sys; print(sys.executable)') # a version manager goes by the folder

# use_environment FOLDER EXTRAS: put a virtual environment of pinned versions first on PATH.
# It is made anew whenever Python, the pins, the dependencies or the checkout's place have changed.
use_environment() {
    recipe="$2 $PWD $("$PYTHON" --version) $(cat pyproject.toml tools/constraints.txt | cksum)"
    if [ ! -f "$1/recipe" ] || [ "$(cat "$1/recipe")" != "$recipe" ]; then
        echo "Making $1, which takes a few minutes the first time" >&2
        "$PYTHON" -m venv --clear "$1"
        "$1/bin/pip" install --quiet --constraint tools/constraints.txt --editable ".[$2]"
        echo "$recipe" > "$1/recipe"
    fi
    PATH="$PWD/$1/bin:$PATH"
}

free_address() {
    python -c 'import socket; print("%s:%d" % socket.create_server(("127.0.0.1", 0)).getsockname())'
}
