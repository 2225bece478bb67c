import contextlib
import json

import hypothesis
import pytest
from hypothesis import strategies as st

from jctr.api.config_files import parse_overrides
from jctr.errors import Error
from jctr.hugectr.parsing import load
from tests.data.helpers import refusal
from tests.hugectr.configs import small

DEEP = "layers.deep.sparse_embedding_hparam"


def parsed(overrides=None):
    config, warnings = load(small(), overrides)
    assert not warnings
    return config


def test_defaults_and_what_follows_from_them():
    config = parsed()
    solver = config.solver
    assert (config.version, solver.input_key_type, solver.batchsize_eval) == ("2.2", "I32", 8)
    assert (solver.gpus, solver.auc_threshold, solver.mixed_precision) == (2, 1, None)
    assert (config.optimizer.update_type, config.optimizer.hparam.warmup_steps) == ("Global", 1)
    assert config.data.slots == {"a": ("C1",), "b": ("C2", "C3", "C4")}
    assert [config.capacity(embedding) for embedding in config.embeddings] == [200, 200]
    assert hash(config) == hash(parsed()) and hash(config.graph()) == hash(parsed().graph())


def test_the_spellings_of_2_1():
    config = parsed(
        {
            "optimizer.adam_hparam.learning_rate": None,
            "optimizer.adam_hparam.alpha": 0.5,
            f"{DEEP}.max_vocabulary_size_per_gpu": None,
            f"{DEEP}.vocabulary_size": 600,
            f"{DEEP}.load_factor": 0.75,
        }
    )
    assert (config.version, config.solver.input_key_type) == ("2.1", "I64")
    assert config.optimizer.hparam.learning_rate == 0.5
    assert config.capacity(config.embeddings[1]) == 1600  # one of two GPUs has 2 of the 3 slots
    start = config.layers[3].fc_param
    assert (start.weight_init, start.bias_init) == ("XavierUniform", "Zero")


def test_the_spellings_of_later_releases():
    assert parsed({"layers.0.cache_eval_data": True}).version == "2.2"
    assert parsed({"layers.0.cache_eval_data": 3}).version == "2.2.1"
    config = parsed({"optimizer.update_type": "LazyGlobal", "solver.max_iter": None})
    assert (config.version, config.optimizer.update_type) == ("2.3", "LazyGlobal")
    assert config.solver.num_epochs == 1
    assert parsed({"optimizer.global_update": None}).optimizer.update_type == "Local"
    assert parsed({"solver.max_eval_batches": 7}).solver.eval_batches == 7
    assert parsed({"solver.max_eval_samples": 17}).solver.eval_batches == 3


def test_nodes_metrics_and_a_table_with_its_own_optimizer():
    own = {"type": "Nesterov", "nesterov_hparam": {"learning_rate": 1, "momentum_factor": 0.8}}
    config = parsed(
        {
            "solver.gpu": [[0, 1], [2]],
            "solver.eval_metrics": ["AverageLoss", "AUC:0.8"],
            "layers.deep.optimizer": own | {"global_update": False},
            f"{DEEP}.slot_size_array": [5, 6, 7],
        }
    )
    assert (config.solver.gpus, config.solver.auc_threshold) == (3, 0.8)
    assert config.embeddings[1].optimizer.hparam.momentum_factor == 0.8
    assert config.capacity(config.embeddings[1]) == 3 * 7


def test_a_second_reader_of_an_input_gets_fields_of_its_own():
    config = parsed({"layers.wide.bottom": "b"})
    assert list(config.fields(config.embeddings[0])) == ["C2", "C3", "C4"]
    assert config.fields(config.embeddings[1]) == {f"C{n}@deep": f"C{n}" for n in (2, 3, 4)}


def test_overrides_find_layers_by_index_or_name_and_leave_the_source_alone():
    tree = small()
    arguments = "layers.0.source=a/b.txt layers[-1].regularizer=L2 layers.loss.lambda=1e-3"
    arguments += " layers.fc1.fc_param.num_output=5 layers.data.sparse.b.max_nnz=2 solver.gpu=[3]"
    config, _ = load(tree, parse_overrides(arguments.split()))
    assert (config.data.source, config.data.sparse[1].max_nnz) == ("a/b.txt", 2)
    assert (config.loss.regularizer, config.loss.strength) == ("L2", 0.001)
    assert (config.layers[3].fc_param.num_output, config.solver.gpu) == (5, ((3,),))
    assert tree == small()


def test_unknown_keys_are_warned_of_at_any_depth(tmp_path):
    tree = small() | {"notes": "mine"}
    tree["solver"]["eval_intervall"] = 5
    tree["layers"][0]["sparse"][1]["colour"] = tree["layers"][6]["fc_param"]["colour"] = "red"
    (path := tmp_path / "a.json").write_text(json.dumps(tree))
    config, warnings = load(path)
    assert config == parsed()
    assert warnings == (
        f"{path}: notes is unknown, and ignored.",
        f"{path}: solver.eval_intervall is unknown, and ignored. Did you mean 'eval_interval'?",
        f"{path}: layers[0].sparse[1].colour is unknown, and ignored.",
        f"{path}: layers[6].fc_param.colour is unknown, and ignored.",
    )


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        ({"solver": None}, "solver is required"),
        ({"solver.batchsize": None}, "solver.batchsize is required"),
        ({"solver.display": None, "solver.displai": 1}, "solver.displai is unknown. Did you mean"),
        ({"solver.max_itr": 5}, "The override solver.max_itr is unknown. Did you mean 'max_iter'?"),
        ({"solver.num_epochs": 2}, "one of max_iter and num_epochs"),
        ({"solver.mixed_precision": 100}, "solver.mixed_precision is 100, but it should be 128"),
        ({"solver.eval_metrics": ["AUC:2"]}, "'AUC:2' is not AverageLoss"),
        ({"solver.sparse_model_file": ["a", "b", "c"]}, "3 files for 2 embeddings"),
        ({"solver.eval_interval": 5, "layers.0.eval_source": None}, "eval_source is required"),
        ({"optimizer.type": "SGD"}, "SGD needs sgd_hparam"),
        ({"optimizer.adam_hparam.beta2": None}, "optimizer.adam_hparam.beta2 is required"),
        ({"layers.0.format": "Raw"}, "Raw data needs num_samples"),
        ({"layers.0.slot_size_array": [1]}, "1 sizes for 4 slots"),
        ({f"{DEEP}.slot_size_array": [1]}, "1 sizes in slot_size_array for the 3 slots"),
        ({f"{DEEP}.max_vocabulary_size_per_gpu": None}, "max_vocabulary_size_per_gpu is required"),
        ({"layers.deep.bottom": "dense"}, "embedding 'deep' reads 'dense', no sparse input"),
        ({"layers.6.fc_param.num_output": None}, "layers[6].fc_param.num_output (in 'fc1') is"),
        ({"layers.fc1.type": "Innerproduct"}, "Did you mean 'InnerProduct'?"),
        ({"layers.loss": None}, "layers[11] is Add, but Data must come first and one loss last"),
        ({"layers.loss.regularizer": "L1"}, "needs its lambda"),
        ({"layers.fc9.top": "x"}, "nothing in the list is named 'fc9'"),
        ({"layers.13.top": "x"}, "no item 13"),
        ({"layers.fc2.name": "fc1", "layers.fc1.top": "x"}, "items [6, 10] are all named 'fc1'"),
    ],
)
def test_mistakes(overrides, problem):
    assert problem in refusal(load, small(), overrides)


def test_files_that_are_no_config(tmp_path):
    path = tmp_path / "a.json"
    assert "a.json can't be read: No such file" in refusal(load, path)
    path.write_text('{\n"solver": {,}\n}')
    assert "a.json, line 2:" in refusal(load, path)
    path.write_text("[]")
    assert "must hold one JSON object" in refusal(load, path)


def keys_of(node, prefix=""):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield f"{prefix}{key}"
        if isinstance(child, dict | list):
            yield from keys_of(child, f"{prefix}{key}.")


@hypothesis.settings(max_examples=250)
@hypothesis.given(
    st.sampled_from(list(keys_of(small()))),
    st.sampled_from(
        [None, 0, -1, 3, 0.5, 2**70, True, "", "dense", [], [1], ["fc1"], {}, {"a": 1}]
    ),
)
def test_any_value_anywhere_gives_a_graph_or_an_error(key, value):
    with contextlib.suppress(Error):
        config, _ = load(small(), {key: value})
        assert config.graph().loss == config.loss


def test_the_two_invalid_published_configs_name_their_layer_and_shapes(real_data):
    def problem(name):
        return refusal(load(real_data / "hugectr-configs" / name).config.graph)

    wdl, criteo = problem("v2.2/wdl_fp16_1gpu.json"), problem("v2.2.1/criteo_parquet.json")
    assert wdl.startswith("Add layer 'add1' reads fc4 [2048, 1] and slice11 [1024, 1], but")
    assert "layer 'loss' reads fc4 [13312, 1] and label [512, 1], but" in criteo


def test_the_name_that_3_0_gave_multiply_is_read():
    assert parsed({"layers.unused.type": "WeightMultiply"}) == parsed()


@pytest.mark.parametrize(
    "tree",
    [
        {"layers": small()["layers"]},
        small() | {"layers": [{"type": "Data", "sparse": [{"nnz_per_slot": [1]}]}, {}]},
        small() | {"layers": [{"sparse_embedding_hparam": {"combiner": "sum"}}, {}]},
    ],
)
def test_a_later_release_is_named(tree):
    assert "HugeCTR 3.1 or later" in refusal(load, tree)
