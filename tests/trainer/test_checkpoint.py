import copy
import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import singa
from singa import attr, callback, checkpoint, errors, event, formats, layer, loss, metric, net, optimizer, schedule, zoo
from singa.checkpoint import _description
from support import fuzz
from support.training import (
    assert_same_bits,
    linear,
    mlp,
    point_batches,
    points,
    sentence_batches,
    tagger,
    trainer_of,
    warm_adam,
    weights,
)

SAMPLE = Path(__file__).parent / "samples" / "checkpoint-1.safetensors"
SPARSE_SAMPLE = SAMPLE.with_name("checkpoint-1-sparse.safetensors")


def globally_shuffled():
    """A reader as people write them, on the global generators."""
    x, y = points(24)
    for part in np.split(np.random.permutation(24), 4):
        yield x[part] + random.random(), y[part]


RUNS = {
    "dense": (mlp, point_batches(30)),
    "sparse": (tagger, sentence_batches(22)),
    "global generators": (mlp, globally_shuffled),
}


def new_trainer(build):
    return trainer_of(build(), warm_adam(ema=optimizer.MovingAverage(0.9)))


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_from_any_event_to_the_same_bits_and_events(name, host_engine, tmp_path):
    (build, data), unbroken, seen = RUNS[name], new_trainer(RUNS[name][0]), []

    def save(happened):
        if not isinstance(happened, event.EndForwardBackward):
            unbroken.save_checkpoint(tmp_path / str(len(seen)))
            seen.append({key: value for key, value in vars(happened).items() if key != "gm"})

    np.random.seed(1)
    random.seed(1)
    unbroken.train(data, 2, save)
    for index in range(len(seen)):
        resumed, rest = new_trainer(build), []
        singa.seed(99)
        assert resumed.restore(tmp_path / str(index))
        resumed.train(data, 2, rest.append)
        assert_same_bits(weights(resumed), weights(unbroken))
        assert resumed.step == unbroken.step == 8
        assert not rest or rest[-1].evaluator == seen[-1]["evaluator"]
    np.random.seed(1)
    random.seed(1)
    unsaved = new_trainer(build)
    unsaved.train(data, 2)
    assert_same_bits(weights(unsaved), weights(unbroken))
    assert unsaved.optimizer.state_dict()[1] == resumed.optimizer.state_dict()[1]
    assert_same_bits(resumed.optimizer.state_dict()[0], unsaved.optimizer.state_dict()[0])


@pytest.mark.parametrize("wrap", [lambda rate: rate, lambda rate: schedule.LinearWarmup(rate, 2)])
def test_a_resume_keeps_the_runs_own_initial_step_and_registers_nothing(tmp_path, wrap):
    def new_trainer(build):
        return trainer_of(build(), optimizer.Adam(lr=wrap(warm_adam().lr)))

    schedule.register_initial_step(100)
    try:
        unbroken, broken = new_trainer(mlp), new_trainer(mlp)
        unbroken.train(point_batches(), 2)
        broken.train(point_batches(), 2, max_steps=103)
    finally:
        schedule.register_initial_step(0)
    broken.save_checkpoint(tmp_path / "run")
    resumed = new_trainer(mlp)
    resumed.restore(tmp_path / "run")
    assert (resumed.step, schedule.get_registered_initial_step()) == (103, 0)
    resumed.train(point_batches(), 2)
    assert_same_bits(weights(resumed), weights(unbroken))


def test_a_finished_run_can_be_extended_on_another_engine(tmp_path):
    with layer.using("singa"):
        unbroken, first = trainer_of(mlp()), trainer_of(mlp())
    unbroken.train(point_batches(), 2)
    first.train(point_batches(), 1)
    first.save_checkpoint(tmp_path / "run")
    with layer.using("singacpp"):
        second = trainer_of(checkpoint.load(tmp_path / "run").build_net())
    second.restore(tmp_path / "run")
    second.train(point_batches(), 2)
    for name, values in weights(unbroken).items():
        np.testing.assert_allclose(second.parameters[name], values, atol=1e-5)


def test_the_stored_sample_predicts_and_resumes():
    stored, unbroken = checkpoint.load(SAMPLE), trainer_of(mlp(), optimizer.SGD(lr=0.1, momentum=0.9))
    assert (stored.step, stored.metadata) == (3, {"classes": ["ä", "b", "c"]})
    unbroken.train(point_batches(), 1)
    resumed = trainer_of(stored.build_net(), optimizer.SGD(lr=0.1, momentum=0.9))
    resumed.restore(SAMPLE)
    resumed.train(point_batches(), 1)
    assert resumed.metadata == stored.metadata
    for name, values in weights(unbroken).items():
        np.testing.assert_allclose(resumed.parameters[name], values, atol=1e-5)


def sparse_run(folder, start=None, max_steps=None):
    """It has every kind of state: owed decay, Adam's moments, a lagging average, a schedule and the callbacks' own."""
    sgd = new_trainer(tagger)
    if start:
        sgd.restore(start)
    callbacks = [
        callback.Validator(sentence_batches(10)),
        callback.EarlyStopping(patience=2, min_delta=9),
        callback.Checkpointer(folder, best="val_cost"),
        callback.JsonLinesLogger(folder / "log"),
    ]
    sgd.train(sentence_batches(22), 9, callbacks=callbacks, max_steps=max_steps)
    return sgd


def test_the_stored_sample_with_every_kind_of_state_resumes(tmp_path):
    """It is `sparse_run` at step 10, two passes into the patience."""
    unbroken, resumed = sparse_run(tmp_path / "unbroken"), sparse_run(tmp_path / "resumed", SPARSE_SAMPLE)
    assert (checkpoint.load(SPARSE_SAMPLE).step, resumed.step, unbroken.step) == (10, 12, 12)
    found, expected = (weights(sgd) | sgd.optimizer.state_dict()[0] for sgd in (resumed, unbroken))
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("name", ["dense", "sparse"])
def test_the_rebuilt_net_has_the_averaged_weights(name, tmp_path):
    build, data = RUNS[name]
    sgd = new_trainer(build)
    sgd.train(data, max_steps=3)
    sgd.save_checkpoint(tmp_path / "run")
    stored = checkpoint.load(tmp_path / "run")
    assert_same_bits(weights(trainer_of(stored.build_net(averaged=False))), weights(sgd))
    assert trainer_of(stored.build_net()).test(data) == sgd.test(data) != trainer_of(sgd.net).test(data)


def every_layer():
    model = net.FeedForwardNet(
        loss.SoftmaxCrossEntropy(ignore_index=-1, class_weights=np.arange(1, 4), label_smoothing=0.1), metric.Recall(2)
    )
    add, shared = model.add, attr.ParamAttr(name="tied", learning_rate=0.5)
    add(
        layer.Conv2D("conv", np.int64(4), (3, 3), pad=1, groups=2, input_sample_shape=(2, 8, 8), W_specs={"lr_mult": 2})
    )
    add(layer.BatchNormalization("norm", epsilon=1e-3)).freeze()
    add(layer.PReLU("prelu"))
    add(layer.LRN("lrn", 3))
    split = add(layer.Split("split", 2))
    pools = [add(layer.MaxPooling2D("max", 2, 2), split), add(layer.AvgPooling2D("avg", 2, 2), split)]
    add(layer.Merge("merge"), [*pools, add(layer.Product("product"), pools)])
    add(layer.ConvTranspose2D("spread", 4, 3, pad=1, output_padding=(1, 0), groups=2))
    add(layer.GroupNorm("groups", 2, epsilon=0.1))
    add(layer.Upsample("larger", (1, 2), "bilinear", align_corners=True))
    add(layer.AdaptiveAvgPooling2D("smaller", (4, 4)))
    add(layer.Pooling2D("pool", 0, 2, 2, "valid"))
    add(layer.Reshape("line", (2, 8)))
    add(layer.Conv1D("conv1", 2))
    add(layer.MaxPooling1D("max1", 2, 2))
    add(layer.AvgPooling1D("avg1", 2, 2))
    flat = add(layer.Flatten("flat"))
    add(layer.Dummy("ids", (None,)), [])
    add(layer.Embedding("words", 9, 3))
    add(layer.RNN("rnn", 3, "tanh"))
    add(layer.GRU("gru", 3, bidirectional=True))
    add(layer.LayerNorm("layernorm", epsilon=0.1))
    add(layer.MultiHeadAttention("attention", 3, causal=True, key_heads=1, rotary_base=10))
    steps = add(layer.RMSNorm("rms"))
    text = add(layer.LSTM("lstm", 4, return_sequences=False))
    add(layer.Concat("both", 1), [flat, text, add(layer.SequencePooling("longest", "max"), steps)])
    add(layer.Dense("fc", 6, layer_attr=attr.ExtraAttr(drop_rate=0.5, device=-1)))
    parts = add(layer.Slice("parts", 1, [3]))
    halves = [add(layer.Dense(name, 3, param_attr=shared), parts) for name in ("left", "right")]
    add(layer.Merge("sum"), halves)
    add(layer.create("singa_tanh", "tanh"))
    add(layer.Dropout("drop", 0.1)).p = 0.3
    add(layer.L2Norm("unit"))
    add(layer.Softmax("softmax"))
    return model


def rebuilt(model, tmp_path):
    checkpoint.save(tmp_path / "net", model)
    return checkpoint.load(tmp_path / "net").build_net()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_built_in_layer_is_rebuilt(tmp_path, dtype):
    model = every_layer()
    model.as_type(dtype)
    assert {type(part).__name__ for part in model.layers} == _description._LAYERS.keys() & set(layer.__all__)
    twin = rebuilt(model, tmp_path)
    x = {"conv": np.random.default_rng(0).normal(size=(2, 2, 8, 8)), "ids": np.array([[1, 2], [3, 4]])}
    np.testing.assert_allclose(twin.predict(x), model.predict(x), rtol=1e-5)
    assert twin.predict(x).dtype == model.predict(x).dtype
    assert twin.evaluate(x, np.eye(3)[:2]) == pytest.approx(model.evaluate(x, np.eye(3)[:2]))
    assert twin.param_specs() == model.param_specs()
    assert (twin.layers[1].use_running_stats, twin.layers[-3].p) == (True, 0.3)
    assert _description.describe(twin) == _description.describe(model)
    assert b"device" not in (tmp_path / "net").read_bytes()


def test_the_stored_sample_with_every_built_in_layer_predicts():
    """It is `every_layer`, and its metadata holds an input and the output for it."""
    stored = checkpoint.load(SAMPLE.with_name("checkpoint-1-layers.safetensors"))
    x = {name: np.array(values) for name, values in stored.metadata["input"].items()}
    np.testing.assert_allclose(stored.build_net().predict(x), stored.metadata["output"], atol=1e-5)


@pytest.mark.parametrize("build", [zoo.convnet, zoo.resnet20, zoo.lstm])
def test_the_zoo_is_rebuilt(build, tmp_path):
    model = build()
    assert rebuilt(model, tmp_path).summary() == model.summary()


def test_a_net_with_code_of_its_own_takes_only_the_weights(tmp_path):
    class Dense(layer.Dense):
        pass

    def build():
        model = linear()
        model.add(Dense("own", 3))
        return model

    model, other = build(), build()
    model.param_values()[0].set_value(2)
    with pytest.raises(errors.UnsupportedError, match=r"own is not built in.*load_weights"):
        rebuilt(model, tmp_path)
    stored = checkpoint.load(tmp_path / "net")
    stored.load_weights(other)
    assert not stored.describes_net and np.all(np.asarray(other.param_values()[0]) == 2)
    with pytest.raises(ValueError, match="no training run"):
        trainer_of(other).restore(tmp_path / "net")


def test_restore_finds_the_latest_or_says_that_there_is_none(tmp_path):
    sgd = trainer_of(linear())
    assert not sgd.restore(tmp_path, missing_ok=True) and not sgd.restore(tmp_path / "none", missing_ok=True)
    for missing in tmp_path, tmp_path / "none":
        with pytest.raises(errors.MissingFileError):
            sgd.restore(missing)
    for name in "step-9.safetensors", "step-10.safetensors", "best.safetensors":
        sgd.save_checkpoint(tmp_path / name)
    assert checkpoint.latest(tmp_path).name == checkpoint.load(tmp_path).path.name == "step-10.safetensors"


@pytest.mark.parametrize(
    ("build", "update", "message"),
    [
        (linear, optimizer.SGD, r"fc/weight of shape \(8, 16\)"),
        (lambda: mlp(batch_norm=False), optimizer.SGD, "'norm/.*which this net lacks"),
        (tagger, optimizer.SGD, "no parameter 'words/weight'"),
        (mlp, optimizer.Adam, "rule 'sgd'"),
    ],
)
def test_a_checkpoint_of_another_run_changes_nothing(build, update, message):
    sgd = trainer_of(build(), update(lr=0.1))
    before = weights(sgd)
    with pytest.raises(ValueError, match=message):
        sgd.restore(SAMPLE)
    assert_same_bits(weights(sgd), before)
    assert sgd.step == 0


def test_saving_is_refused_in_mid_step(tmp_path):
    sgd = trainer_of(linear())
    with pytest.raises(errors.StateError, match="half done"):
        sgd.train(point_batches(), 1, lambda e: sgd.save_checkpoint(tmp_path / "run"))


def edited(path, change, sample=SAMPLE):
    arrays, entries = formats.read_safetensors(sample)
    record = json.loads(entries["singa.checkpoint"])
    change(record)
    formats.write_safetensors(path, arrays, {"singa.checkpoint": json.dumps(record)})
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: record.update(version=2), "version 2. Upgrade"),
        (lambda record: record.pop("step"), "lacks 'step'"),
        (lambda record: record["net"]["layers"][0].update({"class": "create"}), "not one of the built-in"),
        (lambda record: record["net"]["layers"][0]["arguments"].update(num_output=2**31 - 1), "does not hold"),
        (lambda record: record["net"]["layers"][0].update(inputs=[[2**31 - 1]]), "does not hold"),
    ],
)
def test_a_bad_description_is_refused(tmp_path, change, message):
    with pytest.raises(errors.FormatError, match=message):
        checkpoint.load(edited(tmp_path / "run", change)).build_net()


@pytest.mark.parametrize("logs", [[], {"cost": 1}, {"size": 8, "cost": None}])
def test_damaged_logs_of_an_interrupted_step_are_refused(tmp_path, logs):
    path = edited(tmp_path / "run", lambda record: record["training"]["position"].update(unreported=logs))
    with pytest.raises(errors.FormatError, match="damaged checkpoint"):
        trainer_of(mlp()).restore(path)


def test_bare_weights_are_no_checkpoint_but_a_checkpoint_gives_bare_weights(tmp_path):
    model = mlp()
    model.load(SAMPLE)
    assert_same_bits(weights(trainer_of(model)), checkpoint.load(SAMPLE).weights)
    model.save(tmp_path / "bare.safetensors")
    with pytest.raises(errors.FormatError, match="no checkpoint"):
        checkpoint.load(tmp_path / "bare.safetensors")


@settings(max_examples=10)  # each one waits for the disk
@given(st.dictionaries(st.text(), st.none() | st.text() | st.integers() | st.lists(st.floats(-9, 9))))
def test_metadata_comes_back(tmp_path_factory, metadata):
    path = tmp_path_factory.getbasetemp() / "with-metadata"
    checkpoint.save(path, linear(), metadata)
    assert checkpoint.load(path).metadata == metadata


def places(node):
    """Every container in a JSON value with each of its keys, but for most words of the generators' states."""
    keys = list(node) if isinstance(node, dict) else sorted({*range(len(node))[:9], len(node) - 1} - {-1})
    for key in keys:
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("part", ["net", "training"])
def test_fuzzed_metadata(tmp_path, part):
    def use(path):
        if part == "net":
            checkpoint.load(path).build_net()
        else:
            shutil.rmtree(tmp_path / "run", ignore_errors=True)
            sparse_run(tmp_path / "run", path, max_steps=11)

    sample = SPARSE_SAMPLE
    if part == "net":
        checkpoint.save(sample := tmp_path / "every-layer", every_layer())
    rng = random.Random(0)
    values = [None, True, -1, 0, 2**31 - 1, 2**70, 1e308, float("nan"), "", "fc", [], [[]], {}, {"tuple": 1}, {"a": 1}]

    def damage(record):
        node, key = rng.choice([*places(record[part]), *((record, key) for key in record)])
        if rng.random() < 0.15:
            del node[key]
        else:
            node[key] = copy.deepcopy(rng.choice(values))

    use(sample)
    contents = (edited(tmp_path / "edited", damage, sample).read_bytes() for _ in range(40 * fuzz.SCALE))
    damaged = fuzz.damaged(sample.read_bytes(), 10)
    accepted, refused = fuzz.outcomes(use, tmp_path / "fuzzed", [*contents, *damaged])
    assert accepted and refused
