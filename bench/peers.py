"""One peer runtime, loaded once and timed whenever it is asked.

Usage: peers.py RUNTIME PRECISION MODE MODEL FRAME THREADS

It prints `true` when it is warm, or `false` if this CPU would only emulate the precision. Then, for
each number of seconds on standard input, it runs that long and prints the milliseconds a frame.
"""

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Values = NDArray[np.float32]
Timer = Callable[[float], float]


def read_pixels(path: Path) -> Values:
    """A batch of one, channels first, normalised as DETR expects."""
    pixels = (np.asarray(Image.open(path).convert("RGB")) / 255 - MEAN) / DEVIATION
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def load_transformers(folder: Path) -> Any:
    import torch
    import transformers

    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if transformers.AutoConfig.from_pretrained(folder).model_type == "mask2former":
        return transformers.Mask2FormerForUniversalSegmentation.from_pretrained(folder).eval()
    return transformers.DetrForObjectDetection.from_pretrained(folder).eval()


def one_at_a_time(call: Callable[[], object]) -> Timer:
    def median_ms(seconds: float) -> float:
        marks = [time.perf_counter()]
        while len(marks) == 1 or marks[-1] - marks[0] < seconds:
            call()
            marks.append(time.perf_counter())
        return 1e3 * float(statistics.median(np.diff(marks)))

    return median_ms


def transformers_timer(folder: Path, pixels: Values, threads: int) -> Timer:
    import torch

    torch.set_num_threads(threads)
    detr = load_transformers(folder).to(memory_format=torch.channels_last)
    batch = torch.from_numpy(pixels).contiguous(memory_format=torch.channels_last)
    return one_at_a_time(lambda: detr(batch))


def compiled_timer(folder: Path, pixels: Values) -> Timer | None:
    """On a GPU, in fp16 and with CUDA graphs. The pixels are there already, and nothing returns."""
    import torch

    if not torch.cuda.is_available():
        return None
    layout = {"device": "cuda", "dtype": torch.float16, "memory_format": torch.channels_last}
    detr = torch.compile(load_transformers(folder).to(**layout), mode="reduce-overhead")
    batch = torch.from_numpy(pixels).to(**layout)

    def call() -> None:
        torch.compiler.cudagraph_mark_step_begin()
        detr(batch)
        torch.cuda.synchronize()

    for _ in range(3):  # it compiles, and then records its graphs
        call()
    return one_at_a_time(call)


def onnxruntime_timer(model: Path, pixels: Values, threads: int) -> Timer:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: pixels}
    return one_at_a_time(lambda: session.run(None, feed))


def openvino_timer(
    model: Path, pixels: Values, threads: int, precision: str, mode: str
) -> Timer | None:
    import openvino

    core = openvino.Core()
    if precision == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return None
    settings = {"PERFORMANCE_HINT": mode.upper(), "INFERENCE_NUM_THREADS": threads}
    if precision != "int8":  # there, what is left unquantised takes the fastest type
        settings["INFERENCE_PRECISION_HINT"] = {"fp32": "f32", "bf16": "bf16"}[precision]
    queue = openvino.AsyncInferQueue(core.compile_model(model, "CPU", settings))
    for request in queue:
        request.get_input_tensor().data[:] = pixels
    if mode == "latency":
        return one_at_a_time(lambda: queue[0].infer(share_outputs=True))

    def mean_ms(seconds: float) -> float:
        start, frames = time.perf_counter(), 0
        # Each stream gets as many frames, so that none idles at the end.
        while frames == 0 or frames % len(queue) or time.perf_counter() - start < seconds:
            queue.start_async()
            frames += 1
        queue.wait_all()
        return 1e3 * (time.perf_counter() - start) / frames

    return mean_ms


def main() -> None:
    runtime, precision, mode, model, frame, threads = sys.argv[1:]
    common = Path(model), read_pixels(Path(frame)), int(threads)
    if runtime == "openvino":
        timer = openvino_timer(*common, precision, mode)
    elif runtime == "onnxruntime":
        timer = onnxruntime_timer(*common)
    elif runtime == "torch.compile":
        timer = compiled_timer(*common[:2])
    else:
        timer = transformers_timer(*common)
    if not timer:
        print("false")
        return
    timer(0)
    print("true", flush=True)
    for line in sys.stdin:
        print(timer(float(line)), flush=True)


if __name__ == "__main__":
    main()
