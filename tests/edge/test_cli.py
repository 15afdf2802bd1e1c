import re
import subprocess
import sys


def test_no_arguments_print_the_table_the_choice_and_the_test_error():
    done = subprocess.run([sys.executable, "-m", "jaxclass"], capture_output=True, text=True, check=True)
    chosen = re.search(r"Chosen: l2 = (\S+)", done.stdout)[1]
    assert re.search(rf"^ *{chosen} .* True$", done.stdout, re.MULTILINE)
    assert 0 < float(re.search(r"Test error: ([\d.]+)%", done.stdout)[1]) < 5
