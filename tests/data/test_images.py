"""Images in folders, lists and arrays."""

import struct
import zlib
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from made_up import profile_of
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile

from unfed.config.schema import Schema
from unfed.data import limits
from unfed.data.read import read, read_ids_of
from unfed.data.readers.files import holds_tables
from unfed.data.schema.agree import agree
from unfed.errors import InputError

GREY = (np.arange(24, dtype=np.uint8) * 11).reshape(4, 6)
SCHEMA = Schema(kind="images", classes=("cat", "dog"), height=4, width=6, channels=1)
STACK = np.stack([GREY, 255 - GREY])
NAMED = {"cat": "cat", "dog": "dog"}


def save(path: Path, image, **options) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)
    return path


def pixels(path: Path) -> np.ndarray:
    return read(path, SCHEMA, "predict").inputs["image"][0, ..., 0]


@pytest.mark.parametrize("suffix", ["png", "TIF"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "P"])
def test_every_mode_gives_the_same_pixels(tmp_path, mode, suffix):
    path = save(tmp_path / "cat" / f"a.{suffix}", Image.fromarray(GREY).convert(mode))
    assert np.array_equal(pixels(path), GREY)
    assert profile_of(tmp_path, None, None, {}).channels == 1


@pytest.mark.parametrize("suffix", ["png", "tif", "jpg"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"quality": 100} if suffix == "jpg" else {}
    path = save(tmp_path / "cat" / f"a.{suffix}", np.rot90(GREY), exif=exif, **options)
    assert np.abs(pixels(path).astype(int) - GREY).max() <= (2 if suffix == "jpg" else 0)
    profile = profile_of(tmp_path, None, None, {})
    assert (profile.height, profile.width) == (4, 6)


@pytest.mark.parametrize(
    ("top", "dtype", "suffix"), [(4095, "u2", "png"), (65535, "u2", "tif"), (1, "f4", "tif")]
)
def test_a_deep_ramp_stays_a_ramp(tmp_path, top, dtype, suffix):
    path = save(tmp_path / f"a.{suffix}", np.linspace(0, top, 24).astype(dtype).reshape(4, 6))
    assert np.abs(pixels(path).ravel() - np.linspace(0, 255, 24)).max() < 0.6


def test_what_is_transparent_is_white(tmp_path):
    assert pixels(save(tmp_path / "a.png", np.zeros((4, 6, 4), np.uint8))).min() == 255


def test_a_folder_with_mixed_sizes_and_stray_files(tmp_path):
    for name, side in (("dog/b.png", 100), ("dog/a.png", 100), ("Cat/more/c.png", 30)):
        save(tmp_path / name, Image.new("RGB", (side, side), (side, 0, 200)))
    for stray in (".DS_Store", "dog/Thumbs.db", "dog/._a.png", "README.txt"):
        (tmp_path / stray).write_text("x")
    save(tmp_path / ".ipynb_checkpoints" / "a.png", GREY)
    schema = agree({"a": profile_of(tmp_path, None, None, {})}).schema
    assert (schema.classes, schema.input_shape) == (("Cat", "dog"), (3, 64, 64))
    records = read(tmp_path, schema, "site")
    assert records.files == ("Cat/more/c.png", "dog/a.png", "dog/b.png")
    assert records.labels.tolist() == [0, 1, 1]
    assert records.inputs["image"][:, 9, 9].tolist() == [[30, 0, 200], [100, 0, 200], [100, 0, 200]]


def test_a_flat_folder_serves_predict_only(tmp_path):
    save(tmp_path / "a.png", GREY)
    assert read(tmp_path, SCHEMA, "predict").files == ("a.png",)
    with pytest.raises(InputError, match="outside any class folder"):
        read(tmp_path, SCHEMA, "site")


def test_a_bad_image_is_placed_without_its_name(tmp_path, monkeypatch):
    save(tmp_path / "cat" / "a.png", GREY)
    whole = save(tmp_path / "dog" / "a.png", GREY).read_bytes()
    (tmp_path / "dog" / "secret.png").write_bytes(whole[:50])
    with pytest.raises(InputError, match="dog: image 2 in order of name is damaged") as caught:
        read(tmp_path, SCHEMA, "site")
    assert "secret" not in str(caught.value)
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 23)
    with pytest.raises(InputError, match="24 pixels, and the limit is 23"):
        read(tmp_path, SCHEMA, "site")


def test_a_list_of_paths_labels_and_patients(tmp_path):
    save(tmp_path / "scans" / "a.png", STACK[0])
    save(tmp_path / "scans" / "b.png", STACK[1])
    path = tmp_path / "list.csv"
    path.write_text("path,label,patient\nscans\\b.png,dog,007\nscans/a.png,cat,7\n")
    schema = agree({"a": profile_of(path, None, "patient", NAMED)}).schema
    records = read(path, schema, "site")
    assert np.array_equal(records.inputs["image"][..., 0], STACK[::-1])
    assert (records.labels.tolist(), records.ids.to_list()) == ([1, 0], ["007", "7"])
    (tmp_path / "scans" / "a.png").unlink()
    with pytest.raises(InputError, match="row 3, column 'path': the image does not exist"):
        read(path, schema, "site")


def test_an_npz_gives_each_role_its_part(tmp_path):
    path = tmp_path / "site.npz"
    labels = {"train_labels": [[1], [0]], "val_labels": [1], "test_labels": [0]}
    np.savez(path, train_images=STACK, val_images=STACK[:1], test_images=STACK[1:], **labels)
    records = read(path, SCHEMA, "site")
    assert np.array_equal(records.inputs["image"][..., 0], STACK[[0, 1, 0]])
    assert [records.label_names[code] for code in records.labels] == ["dog", "cat", "dog"]
    assert read(path, SCHEMA, "test").label_names == ("cat",)
    assert np.array_equal(read(path, SCHEMA, "predict").inputs["image"][..., 0], STACK[1:])


@pytest.mark.parametrize(
    ("classes", "names"),
    [(("0", "2", "3"), ("1", "2")), (("a", "b"), ("b", "2")), (("0", "b", "2"), ("b", "2"))],
)
def test_integer_labels_count_into_classes_that_have_names(classes, names):
    records = read((STACK, np.array([1, 2])), SCHEMA.model_copy(update={"classes": classes}), "site")
    assert tuple(records.label_names[code] for code in records.labels) == names


def test_arrays_of_floats_with_channels_first():
    assert np.array_equal(
        read(np.tile(STACK[:, None] / 255, (1, 3, 1, 1)), SCHEMA, "predict").inputs["image"][..., 0], STACK
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"train_images": STACK, "train_labels": np.eye(2)}, "multi-label"),
        ({"train_images": STACK, "train_labels": [0]}, "2 examples, but labels of shape"),
        ({"train_images": STACK, "train_labels": np.array([{}, {}])}, "never unpickles"),
        ({"train_images": STACK}, "no train_labels"),
        ({"test_images": STACK}, "no train_images"),
        ({"train_images": np.zeros((2, 8, 8, 8)), "train_labels": [0, 1]}, "no volumes"),
    ],
)
def test_an_unusable_npz_is_refused_with_the_reason(tmp_path, arrays, message):
    np.savez(tmp_path / "site.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read(tmp_path / "site.npz", SCHEMA, "site")


@pytest.mark.parametrize(("name", "classes", "channels"), [("histology_sample", 8, 3), ("chest_xray", 4, 1)])
def test_real_folders(shared_data, name, classes, channels):
    folder = shared_data / name / "sample"
    schema = agree({"a": profile_of(folder, None, None, {})}).schema
    records = read(folder, schema, "site")
    assert records.inputs["image"].shape == (24, 64, 64, channels)
    assert np.bincount(records.labels).tolist() == [24 // classes] * classes


def test_describing_and_reading_decode_a_grey_png_once(tmp_path, monkeypatch):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        Image.new("L", (4, 4)).save(tmp_path / name / "1.png")
    decoded, prepare = [], PngImageFile.load_prepare
    monkeypatch.setattr(PngImageFile, "load_prepare", lambda image: decoded.append(prepare(image)))
    read(tmp_path, agree({"a": profile_of(tmp_path, None, None, {})}).schema, "site")
    assert len(decoded) == 2


def tiff(path, values, photometric, *, order="<", deflate=False, bits=None, planes=False, extra=None):
    """Written here, as Pillow cannot write most of these forms."""
    channels = values.shape[2] if values.ndim == 3 else 1
    data = values.astype(values.dtype.newbyteorder(order)).tobytes()
    data = zlib.compress(data) if deflate else data
    tags = {256: 6, 257: 4, 258: bits or 8 * values.itemsize, 259: 8 if deflate else 1, 262: photometric}
    tags |= {273: 8, 277: channels, 278: 4, 279: len(data), 284: 1 + planes, **(extra or {})}
    tags[339] = "uif".index(values.dtype.kind) + 1
    data += bytes(len(data) % 2)
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, tags[tag], 0) for tag in sorted(tags))
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    path.write_bytes(head + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4))
    return path


TWELVE = np.rint(GREY / 255 * 4095).astype("u2")
SIXTEEN = GREY.astype("u2") * 257


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("values", "photometric", "bounds"),
    [
        (255 - GREY, 0, (0, 255)),
        (65535 - SIXTEEN, 0, (0, 65535)),
        (65535 - SIXTEEN, 0, (0, 255)),
        (4095 - TWELVE, 0, (0, 4095)),
        (65535 - TWELVE, 0, (0, 4095)),
        ((1 - GREY / 255).astype("f4"), 0, (0, 1)),
        (TWELVE.astype("i2") - 1024, 1, (-1024, 3071)),
        (TWELVE.astype("i4") - 1024, 1, (-1024, 3071)),
        ((GREY.astype(int) - 128).astype("i1"), 1, (-128, 127)),
        (np.dstack([SIXTEEN] * 3), 2, (0, 255)),
        (np.dstack([0 * GREY] * 3 + [255 - GREY]), 5, (0, 255)),
    ],
)
def test_a_tiff_is_read_as_a_viewer_shows_it(tmp_path, values, photometric, bounds, order, deflate):
    path = tiff(tmp_path / "a.tif", values, photometric, order=order, deflate=deflate)
    schema = SCHEMA.model_copy(update={"pixel_range": bounds})
    assert np.array_equal(read(path, schema, "predict").inputs["image"][0, ..., 0], GREY)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", "jpg"), ("YCbCr", "tif"), ("YCbCr", "jpg"), ("LAB", "tif"), ("PA", "tif")]
)
@pytest.mark.parametrize("channels", [1, 3])
def test_other_colour_spaces_give_the_same_colour(tmp_path, mode, suffix, channels):
    image = Image.new("RGB", (6, 4), (204, 51, 102))
    path = save(tmp_path / "cat" / f"a.{suffix}", image.convert(mode))
    features = read(path, SCHEMA.model_copy(update={"channels": channels}), "predict").inputs["image"]
    assert np.abs(features.astype(int) - ([204, 51, 102] if channels == 3 else 103)).max() <= 3
    assert profile_of(tmp_path, None, None, {}).channels == 3


def test_one_bit_is_black_or_white(tmp_path):
    assert np.array_equal(pixels(save(tmp_path / "a.png", GREY > 99)), 255 * (GREY > 99))


def test_a_16_bit_png_with_alpha(tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    values = np.dstack([SIXTEEN, 65535 * (GREY > 0)]).astype(">u2")
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values))
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 6, 4, 16, 4, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT", rows) + chunk(b"IEND", b""))
    assert np.array_equal(pixels(tmp_path / "a.png"), np.where(GREY > 0, GREY, 255))


@pytest.mark.parametrize(
    ("values", "photometric", "options", "message"),
    [
        (np.dstack([TWELVE] * 3), 2, {"bits": 12}, r"3 channel\(s\) of 12 bits"),
        (np.dstack([np.where(GREY == 0, 65535, TWELVE)] * 3), 2, {}, "12 bits or fewer in a 16-bit file"),
        (np.dstack([SIXTEEN] * 3), 2, {"planes": True}, "plane by plane"),
        (np.dstack([SIXTEEN] * 2), 1, {"extra": {338: 2}}, r"2 channel\(s\) of 16 bits"),
    ],
)
def test_a_tiff_that_would_be_misread_is_refused_with_the_reason(
    tmp_path, values, photometric, options, message
):
    with pytest.raises(InputError, match=message):
        pixels(tiff(tmp_path / "a.tif", values, photometric, **options))


def exif_of(*entries):
    body = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + body + bytes(4)


@pytest.mark.parametrize("suffix", ["png", "webp"])
@pytest.mark.parametrize(
    ("exif", "turns"),
    [
        (exif_of((274, 3, 1, b"\6"), (282, 2, 3, b"72")), 1),  # a resolution as text
        (exif_of((274, 3, 1, b"\6"), (34665, 4, 1, b"\xff\xff")), 1),  # a pointer past the end
        (exif_of((274, 3, 1, b"\x09")), 0),
        (b"Exif\0\0nonsense", 0),
    ],
)
def test_odd_exif_tags_do_no_harm(tmp_path, exif, turns, suffix):
    path = save(tmp_path / "cat" / f"a.{suffix}", np.rot90(GREY, turns), exif=exif, lossless=True)
    assert np.array_equal(pixels(path), GREY)
    assert profile_of(tmp_path, None, None, {}).height == 4


def test_masks_and_other_files_are_left_out_and_counted(tmp_path):
    images = ("cat/images/a.png", "dog/b.png", "mask/c.png")
    for name in (*images, "cat/masks/x.png", "cat/lungs/a.png", "dog/b_mask.png", "dog/GT/b.png"):
        save(tmp_path / name, GREY)
    (tmp_path / "dog" / "secret.pdf").touch()
    agreement = agree({"a": profile_of(tmp_path, None, None, {})})
    assert read(tmp_path, agreement.schema, "site").files == images
    notes = " ".join(agreement.notes)
    assert "4 mask(s)" in notes and "1 file(s)" in notes and "secret" not in notes
    assert read(tmp_path / "cat", SCHEMA, "predict").files == ("images/a.png",)
    with pytest.raises(InputError, match="not classes"):
        read(tmp_path / "cat", SCHEMA, "site")


@pytest.mark.parametrize("image", [GREY, GREY[..., None], np.dstack([GREY] * 3)])
def test_one_array_is_one_image(image):
    assert np.array_equal(read(image, SCHEMA, "predict").inputs["image"], GREY[None, ..., None])


def test_one_colour_image_or_three_grey_ones():
    assert len(read(np.stack([GREY] * 3), SCHEMA, "predict")) == 3
    with pytest.raises(InputError, match="one colour image, or three grey ones"):
        read(np.stack([GREY] * 3), SCHEMA.model_copy(update={"channels": 3}), "predict")


def manifest(folder, suffix="png"):
    rows = [
        f"m{n}.{suffix},{n}.{suffix},{40 + n},{name},p{n}" for n, name in enumerate(("cat", "dog", "cat"))
    ]
    (folder / "list.csv").write_text("\n".join(["mask,scan,age,label,patient", *rows]))
    for n in range(3):
        save(folder / f"{n}.png", GREY + n)
    return folder / "list.csv"


def test_columns_beside_the_path_are_listed_as_left_out(tmp_path):
    assert set(agree({"a": profile_of(manifest(tmp_path), None, "patient", NAMED)}).left_out) == {
        "mask",
        "age",
    }


@pytest.mark.parametrize("suffix", ["nii", "NII", "nii.gz"])
def test_a_list_of_unreadable_images_is_not_taken_for_a_table(tmp_path, suffix):
    with pytest.raises(InputError, match=f"lists .{suffix.lower()} images"):
        profile_of(manifest(tmp_path, suffix), None, "patient", NAMED)


def test_the_files_of_skipped_rows_may_be_gone(tmp_path):
    path = manifest(tmp_path)
    schema = agree({"a": profile_of(path, None, "patient", NAMED)}).schema
    (tmp_path / "0.png").unlink()
    records = read(path, schema, "site", skip=lambda ids, _: (ids == "p0").to_numpy())
    assert (records.ids.to_list(), records.inputs["image"][:, 0, 0, 0].tolist()) == (["p1", "p2"], [1, 2])
    assert read_ids_of(path, schema).to_list() == ["p0", "p1", "p2"]


def test_ids_are_read_whatever_the_inputs_hold(tmp_path):
    (tmp_path / "a.csv").write_text("age,label,person\n4o,cat,007\n50,dog,\n")
    schema = Schema(kind="table", classes=("cat", "dog"), label="label", id="person", numbers=("age",))
    assert read_ids_of(tmp_path / "a.csv", schema).to_list() == ["007", None]
    assert read_ids_of(tmp_path / "a.csv", schema.model_copy(update={"id": None})) is None


def test_a_folder_of_parquet_parts_is_a_table_unless_it_has_images(tmp_path):
    pl.DataFrame({"x": [1]}).write_parquet(tmp_path / "part-00000.snappy.parquet")
    assert holds_tables(tmp_path)
    save(tmp_path / "cat" / "a.png", GREY)
    assert read(tmp_path, SCHEMA, "site").files == ("cat/a.png",)
