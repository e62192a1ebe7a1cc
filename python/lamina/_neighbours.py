"""Libraries that cannot work on mapped pages, and what makes each of them safe."""

import os
import sys

# By module. Their own guards look only for PyTorch's expandable segments.
_NEED_SLABS = {
    "vllm": "vLLM's all-reduce and KV connectors",
    "sglang": "SGLang's KV transfers",
    "nixl": "NIXL's transfers",
    "mooncake": "Mooncake's transfers",
    "ucp": "UCX's transfers",
    "ucxx": "UCX's transfers",
}


def _say(line: str) -> None:
    if os.environ.get("RANK", "0") == "0":
        print(f"lamina: {line}", file=sys.stderr)


def has_pages(spec: str) -> bool:
    wants_them = spec.lstrip().startswith("cuda") or "mode=pages" in spec
    return wants_them and "arena" in spec and "mode=slabs" not in spec


def safe_default(spec: str) -> str:
    """The default spec, on slabs if the program has imported a library that needs them."""
    parts = [part for module, part in _NEED_SLABS.items() if module in sys.modules]
    if not parts or not has_pages(spec):
        return spec
    _say(f"using slabs, because {parts[0]} cannot work on pages; set LAMINA_CHAIN to choose")
    return f"{spec},mode=slabs"


def prepare_for_pytorch(spec: str, may_use_nccl: bool) -> None:
    if has_pages(spec) and "NCCL_GRAPH_REGISTER" not in os.environ:
        os.environ["NCCL_GRAPH_REGISTER"] = "0"
        if may_use_nccl:
            _say("set NCCL_GRAPH_REGISTER=0, because NCCL can fault or hang on a graph's pages")
