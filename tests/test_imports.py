import subprocess
import sys


def test_importing_the_plugin_api_loads_neither_flask_nor_kubernetes():
    script = "import sys; from extender import *; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "extender.framework.plugin" in loaded
    assert not {"flask", "kubernetes", "gunicorn"} & set(loaded)
