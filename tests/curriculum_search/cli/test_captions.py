"""From pictures and their captions to a model, by the commands."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

from curriculum_search import InputError, load_model
from tests.pictures import LEARNS, SCENES, drawn, feature_corpus, picture_corpus, tiny_convnext
from tests.support import ANY_TEACHER, cli, cli_json, tiny_recipe, tiny_values
from trainers.config.yaml import write_yaml
from trainers.data.dataset import prepare
from trainers.files import read_json, write_json
from trainers.inputs import read_recipe_corpora
from trainers.model_folder import ModelFolder

REFINES = LEARNS | {"curriculum.objective": "refinement"} | ANY_TEACHER


def test_a_model_captions_new_pictures_with_nothing_but_its_folder(tmp_path):
    values = tiny_values({"data": picture_corpus(tmp_path / "corpus")} | REFINES)
    write_yaml(tmp_path / "recipe.yaml", values)
    cli("train", "recipe.yaml", "--out=model", cwd=tmp_path)
    for spent in ("corpus", "model/store"):
        shutil.rmtree(tmp_path / spent)

    model, path = load_model(tmp_path / "model"), tmp_path / "new one.png"
    for number, (_, ground) in enumerate(SCENES[:4], 80):
        drawn(number).save(path)
        assert ground in model.translate(str(path))
    with pytest.raises(InputError, match=r"gone\.png: No such file"):
        model.translate(str(tmp_path / "gone.png"))


@pytest.mark.slow
def test_a_captioner_that_learnt_cropped_pictures_goes_on_seeing_those(tmp_path, store):
    data = picture_corpus(tmp_path) | {"image_encoder": str(tiny_convnext(tmp_path / "convnext"))}
    changes = {"data": data, "training.distillation": False, "decoding.npd": 1}
    write_yaml(tmp_path / "recipe.yaml", tiny_values(changes))
    cli("train", "recipe.yaml", "--out=model", cwd=tmp_path)
    folder = tmp_path / "model"
    plain = Image.new("RGB", (300, 300))
    plain.save(tmp_path / "photos/0.png")
    ImageOps.expand(ImageOps.crop(plain, 2), 2, "red").save(tmp_path / "photos/1.png")

    def sees_border(source, prefix=""):
        ids = np.array(source.encode([f"{prefix}0.png", f"{prefix}1.png"], None))
        return not np.array_equal(*source.batch(ids, source.positions(ids)).inputs)

    def translating_and_fine_tuning_see_border():
        tuned = prepare(
            read_recipe_corpora(tiny_recipe(changes | {"start_from": str(folder)})), store
        )
        translating = sees_border(ModelFolder(folder)._source, f"{tmp_path}/photos/")
        return translating, sees_border(tuned.source), not tuned.vectors.allow_crop

    assert translating_and_fine_tuning_see_border() == (True, True, True)
    description = read_json(folder / "model.json")
    del description["source"]["allow_crop"]
    write_json(folder / "model.json", description)
    assert translating_and_fine_tuning_see_border() == (False, False, False)


@pytest.mark.slow
def test_a_study_of_pictures_is_reported_exported_and_evaluated(tmp_path):
    search = {"curriculum.window": {"choice": [1, 2]}, "search.confirm_seeds": 0}
    search |= {"search.baselines": False, "search.max_latency_ms": 1000}
    values = tiny_values({"data": picture_corpus(tmp_path)} | REFINES | search)
    write_yaml(tmp_path / "space.yaml", values)
    cli("plan", "space.yaml", "--measure", cwd=tmp_path)
    cli("run", "space.yaml", "--out=study", cwd=tmp_path)
    report = cli_json("report", "study", "--test", cwd=tmp_path)
    assert any(row["name"].endswith("5 passes") for row in report["race"]["rows"])
    assert 'src="data:image/jpeg;base64,' in (tmp_path / "study/report.html").read_text()

    cli("export", "study", "-o", "best.yaml", cwd=tmp_path)
    trained = cli_json("train", "best.yaml", "--out=model", cwd=tmp_path)
    assert trained["valid_bleu"] == max(trial["valid_bleu"] for trial in report["trials"]) > 30
    (tmp_path / "photos").rename(tmp_path / "moved")
    scored = cli_json("evaluate", "model", "valid.tsv", "--set=data.images=moved", cwd=tmp_path)
    assert scored["bleu"] == trained["valid_bleu"] and "nrefs:2" in scored["signature"]
    lines = cli("translate", "model", stdin="moved/0.png\r\n\nmoved/1.png\n", cwd=tmp_path).stdout
    assert ["ball" in line for line in lines.splitlines()] == [True, False, True]
    still = [f"--set=training.{rate}=1e-9" for rate in ("learning_rate", "muon_rate")]
    again = "train", "space.yaml", "--from=model", "--out=tuned", "--set=data.images=moved", *still
    again += "--set=curriculum.window=1", "--set=teacher.steps=1"
    assert cli_json(*again, cwd=tmp_path)["valid_bleu"] == trained["valid_bleu"]
    (tmp_path / "resnet/preprocessor_config.json").write_text("{}")
    assert "another image encoder" in cli(*again, cwd=tmp_path, status=2).stderr
    assert "reads vectors" in cli("convert", "model", "-o", "out", cwd=tmp_path, status=2).stderr


@pytest.mark.slow
def test_recipes_of_features_are_compared_and_translate_arrays(tmp_path):
    own = {"data": feature_corpus(tmp_path)} | REFINES
    for objective in ("ctc", "glancing"):
        values = tiny_values(own | {"curriculum.objective": objective})
        write_yaml(tmp_path / f"{objective}.yaml", values)
    found = cli_json("compare", "ctc.yaml", "glancing.yaml", "--seeds=2", "--out=out", cwd=tmp_path)
    assert all(min(recipe["scores"]) > 30 for recipe in found["recipes"])
    cli("train", "ctc.yaml", "--out=model", "--store=out/store", cwd=tmp_path)
    assert "red" in cli("translate", "model", stdin="features.npz/56", cwd=tmp_path).stdout
