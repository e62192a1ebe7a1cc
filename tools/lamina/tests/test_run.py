"""`lamina run`: how it finds a program, what that inherits, and how it ends."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from support import LAMINA, CommandTest

PRINT_MODE = "import os, sys; print(sys.argv[1:], 'LAMINA_INTERCEPT' in os.environ)"
WITH_AND_WITHOUT_A_PARENT = ([], ["--fail-on-findings"])


class Run(CommandTest):
    def program(self, name, text):
        path = self.write(text, name)
        path.chmod(0o755)
        return path

    def environment_of(self, *flags, **variables):
        lines = self.lamina("run", *flags, "env", environment=variables).stdout.splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)

    def test_the_program_keeps_its_arguments_input_and_status(self):
        script = 'cat; printf "[%s]" "$@"; exit 7'
        for flags in WITH_AND_WITHOUT_A_PARENT:
            arguments = ["sh", "-c", script, "sh", "--chain", "", "-m", "--", "a b"]
            result = self.lamina("run", *flags, *arguments, stdin="in", status=7)
            self.assertEqual((result.stdout, result.stderr), ("in[--chain][][-m][--][a b]", ""))

    def test_the_options_end_at_the_program_or_module(self):
        self.write(PRINT_MODE, "script.py")
        self.write(PRINT_MODE, "-odd.py")
        self.program("info", f"#!{sys.executable}\n{PRINT_MODE}")
        words = ["--explain", "-h", "[a,b]", "++", "%%", "-mx", "--", "--chain=", "replay"]
        for program in (["script.py"], ["-m", "script"], ["-mscript"], ["--", "-odd.py"], ["info"]):
            result = self.lamina(
                "run", "--python", "none", "--python", sys.executable, *program, *words
            )
            self.assertEqual(result.stdout, f"{words} False\n", program)

    def test_signals_pass_both_ways(self):
        for flags in WITH_AND_WITHOUT_A_PARENT:
            self.lamina("run", *flags, "sh", "-c", "kill -USR1 $$", status=-signal.SIGUSR1)
            script = "trap 'exit 9' TERM; echo ready; while :; do sleep 0.05; done"
            command = [LAMINA, "run", *flags, "sh", "-c", script]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as job:
                job.stdout.readline()
                job.terminate()
                self.assertEqual(job.wait(timeout=60), 9)

    def test_python_is_intercepted_only_on_request(self):
        self.write(PRINT_MODE, "script.py")
        (self.folder / "tools").mkdir()
        self.program("tools/launcher", f"#!{sys.executable}\n{PRINT_MODE}")
        self.program(
            "tools/long", f"#!/bin/sh\n'''exec' {sys.executable} $0 $@\n' '''\n{PRINT_MODE}"
        )
        path = {"PATH": f"{self.folder}/tools:{os.environ['PATH']}"}
        python = ["--python", sys.executable]
        for program in (
            [*python, "script.py"],
            [*python, "-m", "script"],
            [sys.executable, "script.py"],
            ["launcher"],
            ["long"],
        ):
            for flags in ([], ["--intercept"]):
                result = self.lamina("run", *flags, *program, "-x", environment=path)
                self.assertEqual(result.stdout, f"['-x'] {bool(flags)}\n", program)

    def test_a_named_python_takes_whatever_python_can_run(self):
        self.write(PRINT_MODE, "no_suffix")
        self.program("foreign.py", f"#!/no/such/launcher\n{PRINT_MODE}")
        (self.folder / "package").mkdir()
        self.write(PRINT_MODE, "package/__main__.py")
        for script in ("no_suffix", "foreign.py", "package", "-"):
            result = self.lamina("run", "--python", sys.executable, script, stdin=PRINT_MODE)
            self.assertEqual(result.stdout, "[] False\n", script)

    def test_a_folder_hides_no_program(self):
        (self.folder / "echo").mkdir()
        self.assertEqual(self.lamina("run", "--python", "python3", "echo", "hi").stdout, "hi\n")

    def test_what_cannot_run_ends_as_in_a_shell(self):
        self.program("local", "#!/bin/sh\n")
        self.program("orphan", "#!/no/such/shell\n")
        self.write("#!/bin/sh\n", "plain")
        for name, status, cause in (
            ("local", 127, "write ./local"),
            ("./missing", 127, "there is no program './missing'"),
            ("./orphan", 127, "its interpreter is missing"),
            ("./plain", 126, "Permission denied"),
        ):
            for flags in WITH_AND_WITHOUT_A_PARENT:
                self.assertIn(cause, self.lamina("run", *flags, name, status=status).stderr)

    def test_a_bad_call_is_refused(self):
        self.assert_refused("name a program", "run")
        self.assert_refused("a module after -m", "run", "-m")
        self.assert_refused("--chain: it is empty", "run", "--chain", " ", "true")
        self.assert_refused("no option --chian", "run", "--chian", "hip", "true")
        self.assert_refused("--pass-through", "run", "--pass-through", "8g", "true")
        self.assert_refused("unclosed quote", "run", "--chain", 'hip+trace:"a', "true")
        self.assertIn("(PROGRAM | -m MODULE)", self.lamina("run", "-h").stdout)
        for call in (["run", "--help"], ["--help-all"]):
            self.assertIn("--intercept", self.lamina(*call).stdout)

    def test_the_users_own_settings_are_kept(self):
        mine = {
            "XLA_PYTHON_CLIENT_ALLOCATOR": "bfc",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "true",
            "GLIBC_TUNABLES": "glibc.rtld.optional_static_tls=1024",
            "LAMINA_CHAIN": "hip+caching",
        }
        found = self.environment_of(LD_PRELOAD="libm.so.6", **mine)
        self.assert_has(found, **mine)
        self.assertRegex(found["LD_PRELOAD"], r"^libm\.so\.6:/.*/liblamina-preload\.so$")

    def test_xla_gets_the_allocator_that_its_vendor_needs(self):
        for chain, allocator in (("hip+arena", "platform"), ("cuda:device=0", "cuda_async")):
            self.assert_has(
                self.environment_of("--chain", chain),
                XLA_PYTHON_CLIENT_ALLOCATOR=allocator,
                XLA_PYTHON_CLIENT_PREALLOCATE="false",
            )

    def test_flags_reach_the_job(self):
        self.assert_has(
            self.environment_of("--explain", "--defer-frees", "--pass-through", "2mib"),
            LAMINA_EXPLAIN=str(self.folder.resolve()),
            LAMINA_EXPLAIN_COMMAND=str(Path(LAMINA).resolve()),
            LAMINA_DEFER_FREES="1",
            LAMINA_PASS_THROUGH="2mib",
        )

    def test_findings_from_any_process_fail_a_job_that_succeeds(self):
        find = 'sh -c "echo overrun >>$LAMINA_FINDINGS_FILE"; echo $LAMINA_FINDINGS_FILE; exit '
        for own, status in (("0", 1), ("5", 5)):
            result = self.lamina("run", "--fail-on-findings", "sh", "-c", find + own, status=status)
            self.assertFalse(Path(result.stdout.strip()).exists())

    def test_findings_need_the_debug_layer(self):
        by_path = f'hip+"{Path(LAMINA).parents[1]}/lib/lamina/lamina-debug.so"'
        for chain, used in (
            (by_path, by_path),
            ("hip+arena", "hip+arena+debug"),
            ("hip+debug:guard=64+trace", "hip+debug:guard=64+trace"),
            ('hip+trace:file="a+debug"', 'hip+trace:file="a+debug"+debug'),
        ):
            found = self.environment_of("--fail-on-findings", "--chain", chain)
            self.assertEqual(found["LAMINA_CHAIN"], used)

    def test_a_program_that_cannot_be_intercepted_is_named_and_still_runs(self):
        self.write("int main(void) { return 4; }", "static.c")
        compile_it = [os.environ["CC"], "-static", "static.c", "-o", "static"]
        subprocess.run(compile_it, cwd=self.folder, check=True)
        self.program("script", f"#!{self.folder}/static\n")
        Path(shutil.copy(shutil.which("true"), self.folder / "privileged")).chmod(0o4755)
        for name, status, cause in (
            ("./static", 4, "./static is statically linked"),
            ("./script", 4, "static, which is statically linked"),
            ("./privileged", 0, "./privileged is setuid"),
        ):
            self.assertIn(cause, self.lamina("run", name, status=status).stderr)

    def test_it_works_from_a_folder_with_a_space(self):
        build, moved = Path(LAMINA).parents[1], self.folder / "my tools"
        for pattern in ("bin/lamina", "lib/liblamina.so.1", "lib/liblamina-preload.so"):
            (moved / pattern).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(build / pattern, moved / pattern)
        command = [moved / "bin/lamina", "run", "cat", "/proc/self/maps"]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        self.assertIn("my tools/lib/liblamina-preload.so", result.stdout)
        self.assertEqual(result.stderr, "")
