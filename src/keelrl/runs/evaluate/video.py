"""Records one episode of a stored policy as a GIF or an MP4."""

import ctypes.util
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from keelrl.common.storage.files import replacing
from keelrl.common.storage.run_folder import RunFolder
from keelrl.envs.adapter import Adapter
from keelrl.envs.factory import EnvFactory, is_gymnax
from keelrl.envs.single_from_vector import SingleFromVector
from keelrl.envs.sync_vector import env_errors
from keelrl.errors import InputError
from keelrl.runs.acting.jax_actor import JaxActor
from keelrl.runs.build.learner import build_components
from keelrl.runs.build.pytree_io import read_policy
from keelrl.runs.config.request import EvalJob
from keelrl.runs.episode_seeds import FIRST_FINAL_SEED
from keelrl.runs.evaluate.rescore import require_same_spaces
from keelrl.runs.events import JobChannel
from keelrl.runs.policy import Policy
from keelrl.runs.summary import policy_file

MAX_FRAMES = {".gif": 1000, ".mp4": 10_000}  # a GIF is put together in memory
_RENDER_ADVICE = (
    "Take render_mode in its constructor, and return a (height, width, 3) array from render()."
)


def record_video(_: JobChannel, job: tuple[EvalJob, Path]) -> int:
    """A worker's job: record the first of the final episodes. Returns the number of frames."""
    eval_job, path = job
    _render_off_screen()
    run = RunFolder(eval_job.folder)
    components = build_components(
        run.read_config().acting_with(eval_job.target_return), eval_job.code, to_train=False
    )
    require_same_spaces(eval_job.env, components)
    state = read_policy(policy_file(run, eval_job.seed, eval_job.which), components.learner)
    env = _make_rendering_env(eval_job.env, masked=components.task.masked)
    suffix = path.suffix.lower()
    try:
        policy = Policy(JaxActor(components.agent, state))
        frames = _roll_out_frames(env, policy, components.task.masked, MAX_FRAMES[suffix])
        rate = (getattr(env, "metadata", None) or {}).get("render_fps") or 30
        write = _write_gif if suffix == ".gif" else _write_mp4
        with env_errors(f"{eval_job.env.name}, recording a video"), replacing(path) as scratch:
            return write(scratch, frames, rate)
    finally:
        if eval_job.env.instance is None:
            getattr(env, "close", lambda: None)()


def _render_off_screen() -> None:
    """Tell pygame and MuJoCo to render without a window, unless the user has chosen otherwise."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for backend, library in (("osmesa", "OSMesa"), ("egl", "EGL")):
            if ctypes.util.find_library(library):
                os.environ.setdefault("MUJOCO_GL", backend)


def _make_rendering_env(factory: EnvFactory, *, masked: bool) -> Any:
    try:
        env = factory.make(render_mode="rgb_array")
    except InputError:
        env = factory.make()
    if is_gymnax(env) or not hasattr(env, "render"):
        raise InputError(f"{factory.name} cannot draw itself. {_RENDER_ADVICE}")
    is_vector = isinstance(env, gym.vector.VectorEnv)
    return SingleFromVector(env, obey_masks=masked) if is_vector else env


def _roll_out_frames(
    env: gym.Env, policy: Policy, masked: bool, max_frames: int
) -> Iterator[np.ndarray]:
    adapter = Adapter(env)
    obs = adapter.reset(FIRST_FINAL_SEED)
    ended = False
    for _ in range(max_frames):
        yield _render_frame(env)
        if ended:
            return
        obs, _, terminated, truncated = adapter.step(
            policy(obs, adapter.mask() if masked else None)
        )
        ended = terminated or truncated


def _render_frame(env: gym.Env) -> np.ndarray:
    try:
        picture = np.array(env.render())
    except NotImplementedError:
        picture = np.array(None)
    except Exception as error:
        if "mujoco" in type(getattr(env, "unwrapped", env)).__module__:
            raise InputError(
                f"MuJoCo cannot draw ({error}). Without a display, install OSMesa (libosmesa6)."
            ) from None
        raise
    if picture.ndim != 3 or picture.shape[2] not in (3, 4):
        raise InputError(f"it draws no picture. {_RENDER_ADVICE}")
    return np.ascontiguousarray(picture[..., :3], np.uint8)


def _write_gif(path: Path, frames: Iterator[np.ndarray], rate: float) -> int:
    from PIL import Image

    images = [Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE) for frame in frames]
    # Browsers slow a GIF right down if its frames are shorter than 20 ms.
    images[0].save(
        path, "GIF", save_all=True, append_images=images[1:], duration=max(1000 / rate, 20), loop=0
    )
    return len(images)


def _write_mp4(path: Path, frames: Iterator[np.ndarray], rate: float) -> int:
    import imageio_ffmpeg

    first = next(frames)
    options = {
        "fps": rate,
        "macro_block_size": 2,
        "output_params": ["-f", "mp4"],
        "ffmpeg_log_level": "error",
    }
    height, width = (side + side % 2 for side in first.shape[:2])  # the codec needs even sides
    padding = (0, height - first.shape[0]), (0, width - first.shape[1]), (0, 0)
    with closing(imageio_ffmpeg.write_frames(str(path), (width, height), **options)) as writer:
        with warnings.catch_warnings():  # JAX warns of any fork, but this one only starts ffmpeg
            warnings.filterwarnings("ignore", r"os\.fork", RuntimeWarning)
            writer.send(None)
        count = 0
        for frame in chain([first], frames):
            writer.send(np.pad(frame, padding, "edge"))
            count += 1
    return count
