"""A real bundle whose graphs are small enough to work out by hand."""

import onnx.parser

from segb.bidding.features import FEATURES, PLANNED
from segb.runtime.bundle import MANIFEST, PLANNER, POLICY, Contents, Manifest, checksum

CONTEXT, DIFFUSION_STEPS = 4, 3
STATES = f"float[campaigns, {CONTEXT}, {len(FEATURES)}] states"
PLAN = f"float[campaigns, {len(PLANNED)}] plan"
HEADER = '<ir_version: 8, opset_import: ["" : 17]>'

MEAN_OF_NOISE = f"""{HEADER}
planner ({STATES}, float[campaigns, {DIFFUSION_STEPS}, {len(PLANNED)}] noise) => ({PLAN}) {{
    plan = ReduceMean<axes = [1], keepdims = 0>(noise)
}}"""


def policy(operator):
    return f"""{HEADER}
    policy ({STATES}, float[campaigns, {CONTEXT}] returns, {PLAN}) => (float[campaigns] action) {{
        mean = ReduceMean<axes = [1], keepdims = 0>(plan)
        zero = Sub(mean, mean)
        action = {operator}(mean, zero)
    }}"""


def graph(text):
    return onnx.parser.parse_model(text).SerializeToString()


def write_bundle(folder, policy_graph=None, version="tiny-1"):
    files = {PLANNER: graph(MEAN_OF_NOISE), POLICY: policy_graph or graph(policy("Add"))}
    contents = Contents(
        model_version=version,
        checksums={name: checksum(content) for name, content in files.items()},
        context=CONTEXT,
        diffusion_steps=DIFFUSION_STEPS,
        target_return=1.0,
        settings={},
        data_fingerprint="",
        validation={},
    )
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / MANIFEST).write_text(Manifest.seal(contents).model_dump_json())
    return folder
