"""Compares visd's Mask2Former, in fp32, with transformers' on random weights, stage by stage.

visd reads each small model three times: as the tests write it, as transformers saves it, and under
the names that transformers has in memory.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import Mask2FormerForUniversalSegmentation, logging

from peers import DEVIATION, MEAN
from programs import BUILD
from random_mask2former import CASES, FULL, REFERENCE, Arrays, Case, Mask2Former, sample
from tiny_model import Tensors

STAGE_TOLERANCE, SCORE_TOLERANCE = 1e-4, 0.005
FULL_SIZE = Case(FULL, (501, 283), track_count=5)
SCORE = 2  # its column


def load(folder: Path) -> Any:
    model, report = Mask2FormerForUniversalSegmentation.from_pretrained(
        folder, output_loading_info=True
    )
    unread = {*report["missing_keys"], *report["unexpected_keys"]}
    if unread := {
        name for name in unread if "criterion" not in name and "swin.layernorm" not in name
    }:
        sys.exit(f"transformers and the tests disagree on {sorted(unread)}")
    return model.eval()


def add_tracks(module: Any, tracks: Any) -> None:
    """As ROVIS does: after the static queries, and with no position."""
    for table, rows in (module.queries_features, tracks), (module.queries_embedder, 0 * tracks):
        table.weight = torch.nn.Parameter(torch.cat([table.weight, rows]))


def describe(classes: Any, masks: Any, static_count: int) -> Any:
    """As the paper's code does. A row for each query: track, class, score, box and area."""
    rows = np.zeros((len(classes), 8))
    for i, (odds, logits) in enumerate(zip(classes.softmax(-1)[:, :-1], masks, strict=True)):
        logits = torch.nn.functional.interpolate(
            logits[None, None], scale_factor=4, mode="bilinear"
        )
        inside = logits[0, 0] > 0
        if inside.any():
            y, x = torch.nonzero(inside, as_tuple=True)
            box = np.array([x.min(), y.min(), x.max() + 1, y.max() + 1]) / (inside.shape[::-1] * 2)
            score = odds.max() * logits[0, 0][inside].sigmoid().mean()
            track = max(i - static_count + 1, 0)
            rows[i] = [track, odds.argmax(), score, *box, inside.float().mean()]
    return torch.tensor(rows)


def run_transformers(model: Any, case: Case) -> tuple[Arrays, float]:
    """Its stages, channels last, and the share of the attention masks that was blocked."""
    module, blocked = model.model.transformer_module, []
    add_tracks(module, torch.from_numpy(case.tracks()))
    module.decoder.mask_predictor.register_forward_hook(
        lambda _, __, result: blocked.append(result[1].float().mean())
    )
    pixels = (np.asarray(case.picture()) / 255 - MEAN) / DEVIATION
    pixels = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
    out = model(pixels, output_hidden_states=True)

    maps = {f"backbone.{i}": x for i, x in enumerate(out.encoder_hidden_states)}
    for i, x in enumerate(out.pixel_decoder_hidden_states):
        level = module.level_embed.weight[i, :, None, None]
        maps[f"level.{i}"] = module.input_projections[i](x) + level
    maps["mask_features"] = out.pixel_decoder_last_hidden_state
    stages = {name: x[0].permute(1, 2, 0) for name, x in maps.items()}
    for i, x in enumerate(out.transformer_decoder_hidden_states[1:]):
        stages[f"queries.{i}"] = x.transpose(0, 1)
    classes, masks = out.class_queries_logits, out.masks_queries_logits
    stages |= {"classes": classes, "masks": masks.flatten(2)}
    stages["instances"] = describe(classes[0], masks[0], case.config["num_queries"])
    return {name: x.float().numpy() for name, x in stages.items()}, float(np.mean(blocked))


def save_both_ways(model: Any, scratch: Path) -> list[Path]:
    folders = [scratch / "saved", scratch / "in memory"]
    for folder in folders:
        model.save_pretrained(folder)
    names = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    Tensors(dict(sorted(names.items(), key=lambda item: -item[1].itemsize))).save(
        folders[1] / "model.safetensors"
    )
    return folders


def compare(name: str, case: Case, reference: Tensors) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Mask2Former(case.config).save(Path(scratch) / "written")]
        model = load(folders[0])
        folders += save_both_ways(model, Path(scratch)) if name in CASES else []
        wanted, blocked = run_transformers(model, case)
        results = [case.run(BUILD / "stage-outputs", folder) for folder in folders]
    if name in CASES:
        reference.arrays |= {f"{name}/{key}": x for key, x in sorted(sample(wanted).items())}

    scores = wanted.pop("instances")[:, SCORE]
    errors = {key: max(abs(got[key] - x).max() for got in results) for key, x in wanted.items()}
    score_error = max(abs(got["instances"][:, SCORE] - scores).max() for got in results)
    worst = max(errors, key=lambda key: errors[key])
    print(
        f"{name}, {case.size[0]}x{case.size[1]}: stages within {errors[worst]:.1e} ({worst}), "
        f"scores within {score_error:.1e}; scores are {scores.min():.2f} to {scores.max():.2f}, "
        f"and {blocked:.0%} of attention is blocked"
    )
    stages_fit = name not in CASES or errors[worst] <= STAGE_TOLERANCE
    return bool(stages_fit and score_error <= SCORE_TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="rewrite the tests' reference")
    parser.add_argument("--small", action="store_true", help="leave out the full-size Swin-T")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    logging.set_verbosity_error()
    logging.disable_progress_bar()

    reference = Tensors(notes={"source": "make parity-mask2former ARGS=--record"})
    cases = CASES | ({} if arguments.small else {"Swin-T": FULL_SIZE})
    passed = [compare(name, case, reference) for name, case in cases.items()]
    if arguments.record:
        reference.save(REFERENCE)
    print(f"{'all' if all(passed) else 'NOT all'} are within the tolerances")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
