"""Unchanged programs under `lamina run`: on the simulator, or on the ROCm in LAMINA_ROCM."""

import array
import csv
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
BUILD = Path(os.environ["LAMINA_BUILD"])
LAMINA = BUILD / "bin/lamina"
ROCM = os.environ.get("LAMINA_ROCM")
ON_RUNTIME = [BUILD / "tests/on-rocm", ROCM] if ROCM else []
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lamina"
HIP = CACHE / f"rocm-{ROCM}/library" if ROCM else Path(os.environ["LAMINA_HIP_LIBRARY"])
LOOKING_UP = BUILD / "tests/hip_program"


def setUpModule():
    if not HIP.exists():
        print(f"skipped: ROCm {ROCM} has not been fetched; ./dev rocm does that", flush=True)
        os._exit(77)


class ProgramTest(unittest.TestCase):
    def setUp(self):
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def start(self, *command, status=0, **environment):
        result = subprocess.run(
            list(map(str, command)),
            cwd=self.folder,
            env={**os.environ, "LAMINA_KFD_GPUS": "2", **environment},
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result

    def alone(self, *command, **options):
        return self.start(*ON_RUNTIME, *command, **options)

    def on_lamina(self, flags, *command, **options):
        return self.start(LAMINA, "run", *flags.split(), *ON_RUNTIME, *command, **options)

    def allocations(self, trace):
        with (self.folder / trace).open() as file:
            rows = csv.DictReader(file)
            return [int(row["Size"]) for row in rows if row["Action"] == "allocate"]

    def compile(self, name, *arguments):
        self.start(os.environ["CC"], "-o", name, *arguments)
        return self.folder / name


class HipProgram(ProgramTest):
    def link(self, name, *flags):
        # The runtime's own dependencies may need a newer libc than this machine's.
        against = [HIP.resolve(), "-ldl", "-Wl,--allow-shlib-undefined"]
        source = ["-DLINKED", "-D_GNU_SOURCE", "-fPIC", HERE / "hip_program.c"]
        return self.compile(name, *flags, *source, *against)

    def test_every_way_to_reach_hip_gives_the_same_results(self):
        ways = {
            "linked": [self.link("lazy", "-Wl,-z,lazy"), "work"],
            "no-plt": [self.link("eager", "-fno-plt", "-Wl,-z,now"), "work"],
            "deepbind": [LOOKING_UP, "work", self.link("deep.so", "-shared")],
            **{way: [LOOKING_UP, "work", way] for way in ("dlsym", "dlvsym", "proc-address")},
        }
        if ROCM == "7":
            ways["entry-point"] = [LOOKING_UP, "work", "entry-point"]
        # HIP's resolver opens this name, which only its development package has.
        (self.folder / "libamdhip64.so").symlink_to(HIP.resolve())
        expected = self.alone(*ways["linked"]).stdout
        self.assertIn("range: 100, 8000\n", expected)
        served = [*(1000 << n for n in range(8)), 512 * 20, 768 * 3, *[70000] * 3, 4096, 100, 4096]
        for way, command in ways.items():
            with self.subTest(way):
                result = self.on_lamina(
                    f"--chain auto+arena+trace:{way}%d.csv",
                    *command,
                    LD_LIBRARY_PATH=str(self.folder),
                )
                self.assertEqual(result.stdout, expected)
                self.assertEqual(self.allocations(f"{way}0.csv"), served)
        self.assertIn("host+arena", self.start(LAMINA, "replay", "dlsym0.csv").stdout)

    def test_limit_caps_it(self):
        result = self.on_lamina("--chain hip+limit:128mib+arena", LOOKING_UP, "exhaust")
        self.assertEqual(result.stdout, "128 MiB free, 4 blocks, code 2\n")

    def test_debug_finds_an_overrun_and_names_the_caller(self):
        said = self.on_lamina("--fail-on-findings", LOOKING_UP, "overrun", status=1).stderr
        self.assertRegex(said, r"(?s)overrun: a write at offset 1000 .*overrun_a_block")
        self.on_lamina("--fail-on-findings", LOOKING_UP, "work")

    def test_only_what_passes_through_gets_an_ipc_handle(self):
        result = self.on_lamina("--pass-through 2mib", LOOKING_UP, "share")
        self.assertEqual(result.stdout, "small: 1\nlarge: 0\n")
        self.assertIn("--pass-through 1000b", result.stderr)

    @unittest.skipUnless(ROCM, "the simulator has no reset")
    def test_after_a_reset_the_vendor_serves_it(self):
        result = self.on_lamina("--chain hip+arena+trace:job.csv", LOOKING_UP, "reset")
        self.assertEqual(result.stdout, self.alone(LOOKING_UP, "reset").stdout)
        self.assertEqual(result.stderr.count("reset a device"), 1)
        self.assertEqual(self.allocations("job.csv"), [70000, 1000])


class Neighbours(ProgramTest):
    def build(self, name, source, *flags):
        (self.folder / "source.c").write_text(source)
        return self.compile(name, "-fPIC", "source.c", *flags)

    def test_a_process_without_a_gpu_loads_no_more_and_finds_no_runtime(self):
        maps = self.on_lamina("", "cat", "/proc/self/maps").stdout
        self.assertIn("liblamina-preload.so", maps)
        self.assertNotRegex(maps, r"liblamina\.so|libstdc\+\+|hip-sim")
        probe = '#include <dlfcn.h>\nint main() { return dlsym(0, "hipMalloc") != 0; }'
        self.on_lamina("", self.build("probe", probe, "-ldl"))

    def test_a_library_with_static_thread_local_storage_loads(self):
        source = "__thread char room[4096]; char* get(void) { return room; }"
        library = self.build("libroomy.so", source, "-shared", "-ftls-model=initial-exec")
        self.on_lamina(
            "", self.build("user", "char* get(); int main() { return *get(); }", library)
        )

    def test_the_users_own_wrapper_still_sees_the_calls(self):
        wrapper = """
            #include <dlfcn.h>
            #include <stdio.h>
            int hipMalloc(void** out, size_t size) {
              printf("wrapped %zu\\n", size);
              return ((int (*)(void**, size_t))dlsym(RTLD_NEXT, "hipMalloc"))(out, size);
            }"""
        library = self.build("wrapper.so", wrapper, "-shared", "-D_GNU_SOURCE", "-ldl")
        source = "int hipMalloc(void**, long); int main() { void* p; return hipMalloc(&p, 12); }"
        program = self.build("program", source, HIP)
        result = self.on_lamina("--chain hip+trace:job.csv", program, LD_PRELOAD=str(library))
        self.assertEqual((result.stdout, self.allocations("job.csv")), ("wrapped 12\n", [12]))

    def test_cuda_is_reached_as_cudart_and_nccl_reach_it(self):
        runtime = """
            #include <dlfcn.h>
            int allocate(long size) {
              int (*resolve)(const char*, void*, int, long, int*);
              int (*call)(void*, long), (*set)(long);
              void* memory;
              resolve = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
              resolve("cuGetProcAddress", &resolve, 12000, 0, 0);
              resolve("cuCtxSetCurrent", &set, 4000, 0, 0);
              resolve("cuMemAlloc", &call, 3020, 0, 0);
              return set(1) + call(&memory, size);
            }"""
        cudart = self.build("libcudart.so", runtime, "-shared", "-ldl")
        source = "int allocate(long); int connect_ranks(void) { return allocate(1024); }"
        nccl = self.build("libnccl.so.2", source, "-shared", cudart)
        source = "int allocate(long), connect_ranks(); "
        source += "int main() { return connect_ranks() + allocate(2048); }"
        self.on_lamina(
            "--chain cuda+arena+trace:job.csv",
            self.build("program", source, nccl, cudart),
            LD_LIBRARY_PATH=str(BUILD / "lib/simulated-cuda"),
        )
        self.assertEqual(self.allocations("job.csv"), [2048])

    def test_rccl_keeps_its_own_allocations(self):
        call = "int hipMalloc(void**, long); void* p; "
        rccl = self.build("librccl.so.1", call + "int f() { return hipMalloc(&p, 1); }", "-shared")
        source = call + "int f(); int main() { return f() + hipMalloc(&p, 2); }"
        self.on_lamina("--chain hip+trace:job.csv", self.build("program", source, rccl, HIP))
        self.assertEqual(self.allocations("job.csv"), [2])


class CudaProgram(ProgramTest):
    program = BUILD / "tests/cuda_program"

    def test_static_cudart_gives_the_same_results(self):
        result = self.on_lamina("--chain cuda+arena+trace:job.csv", self.program)
        self.assertEqual(result.stdout, self.alone(self.program).stdout)
        self.assertEqual(self.allocations("job.csv"), [4096, 3072, *[40960] * 3, 8192, 2048])
        self.assertEqual(result.stderr.count("reset a device"), 1)

    def test_debug_finds_a_kernels_overrun(self):
        # `auto` would choose `hip`, which the simulator provides in every test.
        flags = "--fail-on-findings --chain cuda+arena"
        said = self.on_lamina(flags, self.program, "overrun", status=1).stderr
        self.assertIn("overrun: a write at offset 1000", said)


class IreeTest(ProgramTest):
    batch_size, weights_size = 96 * 256 * 4, 256 * 256 * 4

    def command(self, device, target):
        """Without a network, LAMINA_IREE names a folder with iree-run-module and layers.vmfb."""
        if ready := os.environ.get("LAMINA_IREE"):
            runner, module = Path(ready, "iree-run-module"), Path(ready, "layers.vmfb")
        else:
            iree = Path(self.start(ROOT / "scripts/fetch_iree.sh", "3.14.0").stdout.strip(), "iree")
            runner, module = iree / "_runtime_libs/iree-run-module", "layers.vmfb"
            compiler = iree / "compiler/_mlir_libs/iree-compile"
            flags = [f"--iree-hal-target-device={device}", target, "-o", module]
            self.start(compiler, HERE / "layers.mlir", *flags)
        inputs = []
        for rows in (96, 256):
            values = array.array("f", (index % 13 - 6 for index in range(rows * 256)))
            (self.folder / f"{rows}.bin").write_bytes(values.tobytes())
            inputs.append(f"--input={rows}x256xf32=@{rows}.bin")
        return [runner, f"--device={device}", f"--module={module}", *inputs]


class IreeOnRocm(IreeTest):
    # The stand-in runs no kernels, so there are no results to compare.
    def test_it_allocates_through_a_chain(self):
        result = self.on_lamina(
            "--chain hip+arena+trace:job.csv",
            *self.command("hip", "--iree-rocm-target=gfx942"),
            "--hip_async_caching=false",
            LAMINA_KFD_GPUS="1",
            LAMINA_KFD_SKIP_KERNELS="1",
            IREE_HIP_DYLIB_PATH=f"file:{HIP.resolve()}",
        )
        self.assertIn("96x256xf32=", result.stdout)
        self.assertLessEqual({self.batch_size, self.weights_size}, set(self.allocations("job.csv")))


class IreeOnCuda(IreeTest):
    def test_its_kernels_give_the_same_results(self):
        command = self.command("cuda", "--iree-cuda-target=sm_80")
        self.alone(*command, "--output=@alone.bin")
        self.on_lamina("--chain cuda+arena+trace:job.csv", *command, "--output=@lamina.bin")
        expected = (self.folder / "alone.bin").read_bytes()
        self.assertTrue(any(expected))
        self.assertEqual((self.folder / "lamina.bin").read_bytes(), expected)
        # One block for each layer's result. IREE puts the inputs in managed memory, the vendor's.
        self.assertEqual(self.allocations("job.csv"), [self.batch_size] * 2)
