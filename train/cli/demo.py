"""Train the best form of each family on the copy task and draw what they learned."""

from matplotlib.figure import Figure

from structured_mixers.train import files, loop, pictures
from structured_mixers.train.config import load_config, parse_overrides
from structured_mixers.train.errors import RunError
from structured_mixers.train.evaluate import load
from structured_mixers.train.runs import Data, Job, Workdir, require_read
from structured_mixers.train.tasks import COPY_ITEMS

MIXERS = ("gkp", "toeplitz_arma", "bidiagonal_queue")


def demo(workdir: files.Location, overrides: list[str]) -> None:
    if "model.mixer" in parse_overrides(overrides):
        raise RunError("model.mixer: the demo sets this itself; use `train` for another mixer")
    configs = [load_config("copy", [*overrides, f"model.mixer={mixer}"]) for mixer in MIXERS]
    data = Data.load(configs[0])
    jobs = [Job.of(config, data, None) for config in configs]
    require_read(overrides, jobs)
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    axes = figure.subplot_mosaic([["loss"] * len(MIXERS), list(MIXERS)])  # type: ignore[misc]
    print(f"{'mixer':<18}{'validation loss':>16}{'trivial':>12}")
    for mixer, job in zip(MIXERS, jobs, strict=True):
        folder = Workdir(workdir / mixer)
        result = loop.train(job, folder)
        loss, trivial = result["valid"]["loss"], result["trivial_loss"]
        print(f"{mixer:<18}{loss:>16.4f}{trivial:>12.4f}", flush=True)
        log = folder.metrics()
        axes["loss"].plot([row["step"] for row in log], [row["loss"] for row in log], label=mixer)
        pictures.layer_kernel(load(folder.path), 0, mixer, axes[mixer])
    axes["loss"].axhline(trivial, color="black", linestyle="--", label="trivial")
    lag = configs[0].data.length - COPY_ITEMS
    title = f"Copy: repeat ten symbols {lag} tokens later. The lags of a model's layers add up."
    axes["loss"].set(xlabel="step", ylabel="training loss (nats)", yscale="log", title=title)
    axes["loss"].legend(loc="upper left", bbox_to_anchor=(1, 1))
    pictures.save(figure, workdir / "demo.png", dpi=120)
    print(f"figure: {workdir / 'demo.png'}")
