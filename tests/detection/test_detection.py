import numpy as np
import pandas
import pytest
from sklearn.datasets import load_digits

import jaxclass as jc
from benchmarks import canvases
from jaxclass import detection
from tests.support import real_folder

SIDES = ["left", "top", "right", "bottom"]


def table(*rows, last="score"):
    return pandas.DataFrame(rows, columns=["image", "label", *SIDES, last][: len(rows[0])])


def pixels(box):
    return {
        (x, y) for x in range(int(box.left), int(box.right)) for y in range(int(box.top), int(box.bottom))
    }


def counted_iou(one, other):
    return len(pixels(one) & pixels(other)) / len(pixels(one) | pixels(other))


def random_boxes(random, n):
    corner = random.integers(0, 4, (n, 2))
    boxes = pandas.DataFrame(np.hstack([corner, corner + random.integers(3, 7, (n, 2))]), columns=SIDES)
    return boxes.assign(
        image=np.arange(n) % 6, label=random.choice(["a", "b"], n), score=random.uniform(size=n)
    )


def slow_average_precision(truth, guesses, voc):
    left, hits = list(truth.itertuples()), []
    for guess in guesses.sort_values("score", ascending=False).itertuples():
        rivals = [box for box in (truth.itertuples() if voc else left) if box.image == guess.image]
        best = max(rivals, key=lambda box: counted_iou(box, guess), default=None)
        hits.append(best in left and counted_iou(best, guess) >= 0.5)
        left = [box for box in left if not (hits[-1] and box == best)]
    precision = [np.mean(hits[: rank + 1]) for rank in range(len(hits))]
    return sum(max(precision[rank:]) for rank in np.flatnonzero(hits)) / len(truth)


@pytest.mark.parametrize("seed", range(4))
def test_the_measures_equal_loops_over_pixels(seed):
    random = np.random.default_rng(seed)
    truth, guesses = random_boxes(random, 30), random_boxes(random, 60)
    for matching in ("ilsvrc", "voc"):
        expected = {
            label: slow_average_precision(boxes, guesses[guesses.label == label], matching == "voc")
            for label, boxes in truth.groupby("label")
        }
        assert detection.average_precision(truth, guesses, matching=matching).to_dict() == pytest.approx(
            expected
        )
    right = [
        any(
            box.label == guess.label and counted_iou(box, guess) >= 0.5
            for box in boxes.itertuples()
            for guess in guesses[guesses.image == image].nlargest(2, "score").itertuples()
        )
        for image, boxes in truth.groupby("image")
    ]
    assert detection.localization_error(truth, guesses, k=2) == pytest.approx(1 - np.mean(right))


@pytest.mark.parametrize("seed", range(3))
def test_suppression_drops_just_the_boxes_that_a_better_kept_one_overlaps(seed):
    boxes = random_boxes(np.random.default_rng(seed), 60)
    kept = detection.non_maximum_suppression(boxes, 0.4)
    for box in boxes.itertuples():
        better = kept[(kept.image == box.image) & (kept.label == box.label) & (kept.score > box.score)]
        covered = any(counted_iou(box, other) > 0.4 for other in better.itertuples())
        assert (box.score in kept.score.tolist()) != covered


def test_a_sixth_guess_and_an_unguessed_image_are_errors():
    truth = table(["a", 5, 0, 0, 9, 9], ["b", 4, 0, 0, 9, 9], ["c", 0, 0, 0, 9, 9])
    guesses = table(*([image, label, 0, 0, 9, 9] for image in "ab" for label in range(6)))
    assert (
        detection.localization_error(truth, guesses)
        == detection.classification_error(truth, guesses)
        == 2 / 3
    )
    assert detection.localization_error(truth, []) == 1
    assert detection.mean_average_precision(truth, []) == 0


def test_small_objects_have_a_lower_threshold():
    truth = table([0, "ant", 5, 5, 15, 15])
    for reach, expected in ((20, 1), (21, 0)):  # The threshold is 100 / 400.
        guess = table([0, "ant", 0, 0, 20, reach, 1])
        assert detection.mean_average_precision(truth, guess, small_objects=True) == expected
        assert detection.mean_average_precision(truth, guess) == 0


@pytest.mark.parametrize("matching", ["ilsvrc", "voc"])
def test_difficult_boxes_are_neither_missed_nor_false_alarms(matching):
    truth = table(*([image, "cat", 0, 0, 9, 9, image != "a"] for image in "abc"), last="difficult")
    guesses = table(*([image, "cat", 0, 0, 9, 9, 1] for image in "bba"))
    assert detection.mean_average_precision(truth, guesses, matching=matching, ignore_difficult=True) == 1
    assert detection.mean_average_precision(truth, guesses, matching=matching) == pytest.approx(5 / 9)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "photos/A.jpg"}, "where truth writes 'a'"),
        ({"label": 3}, "label 3, where truth writes 'cat'"),
        ({"image": "z"}, "truth has nothing in it"),
        ({"right": 1}, "not a corner and a size"),
        ({"score": np.nan}, "score nan: that is no finite number"),
        ({"top": "2,5"}, "top 2,5"),
    ],
)
def test_guesses_that_could_not_match_are_refused(change, message):
    truth = table(["a", "cat", 2, 2, 9, 9])
    with pytest.raises(ValueError, match=message):
        detection.localization_error(truth, truth.assign(**change))


CSV = "ImageId,PredictionString\na,n1 1 2 3 4 n2 5 6 7.5 8 \nb,\n"


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace(",", ";").replace("\n", "\r\n;\r\n"),
        "Boxes, by image\n\n" + CSV.replace("ImageId,PredictionString", "imageid,PREDICTIONSTRING"),
        CSV.replace(",", "\t"),
        ',"PredictionString","ImageId"\n0,"n1 1 2 3 4 n2 5 6 7.5 8","a"\n',
    ],
    ids=["plain", "spreadsheet", "title", "tabs", "reordered"],
)
def test_localization_files_as_users_save_them(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    rows = detection.read_ilsvrc(tmp_path / "a.csv").values.tolist()
    assert rows == [["a", "n1", 1, 2, 3, 4], ["a", "n2", 5, 6, 7.5, 8]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV[25:], "no header"),
        (CSV.replace(" 8 ", ""), "line 2"),
        (CSV.replace(" 8 ", " 8,5"), "line 2"),
        (CSV + "a,\n", "line 4 .* a second time"),
        (CSV.replace("7.5", "x"), "image a, has right x"),
    ],
)
def test_broken_localization_files(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        detection.read_ilsvrc(tmp_path / "a.csv")


def test_voc_files(tmp_path):
    box = "<bndbox><xmin>{}</xmin><ymin>2</ymin><xmax>30.5</xmax><ymax>40</ymax></bndbox>"
    part = f"<part><name>hand</name>{box.format(9)}</part>"
    own = f"<name> man </name><Difficult>1</Difficult>{box.format(1)}"
    text = f"<annotation><object>{part}{own}</object></annotation>"
    (tmp_path / "a.XML").write_text(text)
    (tmp_path / "b.xml").write_text("<annotation/>")
    assert detection.read_voc(tmp_path).values.tolist() == [["a", "man", 1, 2, 30.5, 40, True]]
    for broken, message in (
        (text[:-5], "b.xml cannot be read"),
        (text.replace("ymax", "y"), "no bndbox/ymax"),
    ):
        (tmp_path / "b.xml").write_text(broken)
        with pytest.raises(ValueError, match=message):
            detection.read_voc(tmp_path)


def test_windows_of_other_scales_come_back_in_the_images_own_pixels():
    image = np.zeros((24, 40, 3))
    image[4:12, 22:34] = 1

    def framed(windows):
        return np.stack(
            [
                np.full(len(windows), 16.0),
                2 * windows[:, 1:5, 1:7, 0].sum((1, 2)) - windows[..., 0].sum((1, 2)),
            ],
            1,
        )

    found = detection.sliding_window(
        framed, {"a": image}, (6, 8), stride=1, scales=[1, 2, 9], background=0, min_score=0.5
    )
    assert found[["image", "label", *SIDES]].values.tolist() == [["a", 1, 20, 2, 36, 14]]
    with pytest.raises(ValueError, match="put the image in a list"):
        detection.sliding_window(framed, image, 6)
    with pytest.raises(ValueError, match="background is 'none'"):
        detection.sliding_window(framed, [image], (6, 8), background="none")


@pytest.mark.slow
def test_a_digit_classifier_slid_over_canvases_does_all_three_tasks():
    X, y = load_digits(return_X_y=True)
    X = X.reshape(-1, 8, 8) / 16
    classifier = jc.fit(jc.mlp(learning_rate=5e-3), *canvases.training_windows(X[:1400], y[:1400], 3000))
    scores = canvases.scores(classifier, X[1400:], y[1400:], 100)
    assert scores["top-5 error"] <= scores["top-1 error"] <= scores["localization error, one guess"] < 0.25
    assert scores["localization error"] < 0.1
    assert scores["mean AP"] > 0.75


def text_boxes(folder, sizes=False):
    rows = [
        [file.stem, label, *map(float, numbers[-4:] + numbers[:-4])]
        for file in sorted(folder.glob("*.txt"))
        for label, *numbers in map(str.split, file.read_text().strip().splitlines())
    ]
    boxes = table(*rows)
    return boxes.assign(right=boxes.left + boxes.right, bottom=boxes.top + boxes.bottom) if sizes else boxes


@pytest.mark.real_data
@pytest.mark.parametrize("matching", ["ilsvrc", "voc"])
@pytest.mark.parametrize(
    ("sample", "options", "published"),
    [
        ("padilla_example", {"threshold": 0.3}, 24.57),
        ("padilla_example", {"threshold": 0.3, "eleven_points": True}, 26.84),
        ("padilla_cats", {}, 89.58),
        ("padilla_cats", {"eleven_points": True}, 88.64),
        ("padilla_cats", {"threshold": 0.75}, 50.97),
        ("cartucho", {}, 31.05),
    ],
)
def test_published_average_precisions(sample, options, published, matching):
    folders = [path for path in real_folder(f"detection/{sample}").iterdir() if path.is_dir()]
    true, guessed = sorted(folders, key=lambda path: path.name.startswith("detection"))
    sizes = sample == "padilla_example"
    truth = detection.read_voc(true) if sample == "padilla_cats" else text_boxes(true, sizes)
    ours = detection.mean_average_precision(
        truth, text_boxes(guessed, sizes), inclusive=True, matching=matching, **options
    )
    assert 100 * ours == pytest.approx(published, abs=0.005)


@pytest.mark.real_data
def test_the_validation_sets_boxes():
    voc = detection.read_voc(real_folder("detection/voc2012_100/Annotations"))
    assert (len(voc), voc.difficult.sum()) == (273, 38)
    truth = detection.read_ilsvrc(real_folder("imagenet/LOC_val_solution.csv"))
    assert (len(truth), truth.image.nunique()) == (80_477, 50_000)
    guesses = truth.assign(label=truth.label.where(truth.image.str[-1] != "7", "n0"))
    assert detection.localization_error(truth, guesses) == 0.1
