"""DICOM files: their pixels, where they may lie, their refusals, and that their headers stay at the site."""

import io
import sys
import time
import traceback
import warnings
import zlib

import imagecodecs
import numpy as np
import polars as pl
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import profile_of
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import apply_modality_lut, apply_windowing, convert_color_space

from unfed import InputError, Project
from unfed.config.schema import Schema
from unfed.data.images import dicom, dicom_header
from unfed.data.read import read
from unfed.data.schema.agree import agree
from unfed.federation.local import LocalEngine
from unfed.protocol import wire

GREY = (np.arange(24, dtype=np.uint8) * 11).reshape(4, 6)
DEEP = GREY.astype(np.uint16) * 16
FULL_WINDOW = {"WindowCenter": 2040, "WindowWidth": 4080, "VOILUTFunction": "LINEAR_EXACT"}
"""Under which DEEP looks like GREY."""
COLOUR = np.stack([GREY, 255 - GREY, GREY // 2], axis=-1)
SCHEMA = Schema(kind="images", classes=("cat", "dog"), height=4, width=6, channels=1)
NAMED = {"cat": "cat", "dog": "dog"}
MARKER = "Quetzalcoatl"


def item(**elements):
    dataset = Dataset()
    dataset.update(elements)
    return dataset


def scan(values=None, syntax=uid.ExplicitVRLittleEndian, frame=None, kind=uid.MRImageStorage, **elements):
    """`frame` is the compressed form of `values`."""
    dataset = item(SOPClassUID=kind, SOPInstanceUID="1.2.3")
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    if values is not None:
        dataset.Rows, dataset.Columns = values.shape[:2]
        dataset.SamplesPerPixel, dataset.PhotometricInterpretation = 1, "MONOCHROME2"
        if values.ndim == 3:
            dataset.update(
                {"SamplesPerPixel": 3, "PhotometricInterpretation": "RGB", "PlanarConfiguration": 0}
            )
        dataset.BitsAllocated = dataset.BitsStored = 8 * values.itemsize
        dataset.PixelRepresentation = int(values.dtype.kind == "i")
        keyword = "FloatPixelData" if values.dtype.kind == "f" else "PixelData"
        setattr(dataset, keyword, encapsulate([bytes(frame)]) if frame else values.tobytes())
    dataset.update(elements)
    return dataset


def save(path, dataset):
    path.parent.mkdir(parents=True, exist_ok=True)
    pydicom.dcmwrite(path, dataset, enforce_file_format=True)
    return path


def lut(entries, first, bits, vr="OW"):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), first, bits])
    table.add_new("LUTData", vr, np.array(entries, "<u2").tobytes() if vr == "OW" else entries)
    return [table]


def row(*values, dtype=np.int16):
    return np.array([values], dtype)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("dicom")


@pytest.fixture(scope="module")
def shown(folder):
    def shown(values, *arguments, **elements):
        path = save(folder / "a.dcm", scan(values, *arguments, **elements))
        return np.asarray(dicom.rendered(path, "It")).astype(int)

    return shown


# Pixels


def test_the_first_window_applies_to_rescaled_values(shown):
    ct = {
        "RescaleSlope": 2,
        "RescaleIntercept": -1000,
        "WindowCenter": [128, -600],
        "WindowWidth": [256, 1500],
    }
    assert shown(row(0, 500, 550, 627, 900), **ct).tolist() == [[0, 0, 100, 254, 255]]


@given(
    st.integers(-500, 3000),
    st.integers(1, 4000),
    st.sampled_from(["LINEAR", "LINEAR_EXACT", "SIGMOID"]),
    st.sampled_from([0.5, 1, 3]),
)
def test_windows_agree_with_pydicoms(shown, centre, width, function, slope):
    elements = {"WindowCenter": centre, "WindowWidth": width, "VOILUTFunction": function}
    elements |= {"RescaleSlope": slope, "RescaleIntercept": -1024}
    dataset = scan(DEEP, **elements)
    with np.errstate(over="ignore"):
        theirs = apply_windowing(apply_modality_lut(DEEP, dataset), dataset)
    assert np.abs(shown(DEEP, **elements) - 255 * (theirs + 1024) / (65535 * slope)).max() < 0.501


@pytest.mark.parametrize("shape", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once(shown, shape):
    assert np.array_equal(
        shown(DEEP, PhotometricInterpretation="MONOCHROME1", **FULL_WINDOW, **shape), 255 - GREY
    )


@pytest.mark.parametrize("vr", ["OW", "US"])
def test_a_modality_lut_feeds_a_voi_lut_which_outranks_the_window(shown, vr):
    tables = {
        "ModalityLUTSequence": lut([7, 6, 5], 10, 16, vr),
        "VOILUTSequence": lut([0, 819, 4095], 5, 12, vr),
    }
    values = row(0, 10, 11, 12, 99, dtype=np.uint16)
    assert shown(values, **tables, **FULL_WINDOW).tolist() == [[255, 255, 51, 0, 0]]


def test_a_long_8_bit_voi_lut_may_start_below_zero(shown):
    table = lut([at // 4 for at in range(1024)], 65536 - 1000, 8)
    values = row(0, 400, 1020, dtype=np.uint16)
    assert shown(values, VOILUTSequence=table, RescaleIntercept=-1000).tolist() == [[0, 100, 255]]


def test_an_enhanced_image_has_its_window_in_functional_groups(shown):
    shared = item(PixelValueTransformationSequence=[item(RescaleSlope=16, RescaleIntercept=0)])
    own = item(FrameVOILUTSequence=[item(**FULL_WINDOW)])
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": [own]}
    assert np.array_equal(shown(GREY.astype(np.uint16), NumberOfFrames=1, **groups), GREY)


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 0, "WindowWidth": 0}, {"WindowCenter": ""}])
def test_without_a_usable_window(shown, window):
    assert np.array_equal(shown(GREY, **window), GREY)
    assert shown(row(-1024, -205, 3071), Modality="CT", **window).tolist() == [[0, 51, 255]]
    assert shown(row(100, 120, 200), **window).tolist() == [[0, 51, 255]]
    assert shown(row(0.5, 0.6, 1, dtype=np.float32), **window).tolist() == [[0, 51, 255]]


def test_a_hot_pixel_does_not_darken_a_large_signed_image(shown):
    values = np.tile(row(-100, -80, 0), (300, 100))
    values[-1, -1] = 30000
    assert shown(values)[0, :3].tolist() == [0, 51, 255]


@pytest.mark.parametrize("written", [("SS", -2000), ("US", 63536)])
def test_padding_is_black_and_has_no_say_in_the_range(folder, written):
    dataset = scan(row(-2000, -1995, 100, 120, 200), PhotometricInterpretation="MONOCHROME1")
    dataset.add_new("PixelPaddingValue", *written)
    dataset.add_new("PixelPaddingRangeLimit", "SS", -1990)
    image = dicom.rendered(save(folder / "a.dcm", dataset), "It")
    assert np.asarray(image).tolist() == [[0, 0, 255, 204, 0]]


def test_bits_above_the_stored_ones_are_ignored(shown):
    assert np.array_equal(shown(DEEP | 0x8000, BitsStored=12, **FULL_WINDOW), GREY)


@pytest.mark.parametrize(("bits", "dtype", "scale"), [(16, "<u2", 257), (16, "<u2", 1), (8, "u1", 1)])
def test_a_palette_gives_its_colours(shown, bits, dtype, scale):
    elements = {"PhotometricInterpretation": "PALETTE COLOR"}
    for name, entries in zip(("Red", "Green", "Blue"), COLOUR.reshape(-1, 3).T, strict=True):
        elements[f"{name}PaletteColorLookupTableDescriptor"] = [24, 300, bits]
        elements[f"{name}PaletteColorLookupTableData"] = (entries.astype(dtype) * scale).tobytes()
    assert np.array_equal(shown(np.arange(300, 324, dtype=np.uint16).reshape(4, 6), **elements), COLOUR)


def test_a_segmented_palette_gives_its_colours(shown):
    elements = {"PhotometricInterpretation": "PALETTE COLOR"}
    for name, last in {"Red": 200, "Green": 100, "Blue": 0}.items():
        elements[f"{name}PaletteColorLookupTableDescriptor"] = [3, 0, 16]
        segments = np.array([0, 1, 0, 1, 2, last * 256], "<u2")  # one entry, then a line of two
        elements[f"Segmented{name}PaletteColorLookupTableData"] = segments.tobytes()
    assert shown(row(0, 1, 2, dtype=np.uint8), **elements).tolist() == [
        [[0, 0, 0], [100, 50, 0], [200, 100, 0]]
    ]


def test_every_colour_layout_gives_rgb(shown):
    planes = COLOUR.transpose(2, 0, 1).tobytes()
    assert np.array_equal(shown(COLOUR, PlanarConfiguration=1, PixelData=planes), COLOUR)
    assert np.array_equal(shown(COLOUR.astype(np.uint16) * 16, BitsStored=12), COLOUR)
    ybr = convert_color_space(COLOUR, "RGB", "YBR_FULL")
    assert np.abs(shown(ybr, PhotometricInterpretation="YBR_FULL") - COLOUR).max() <= 1
    frame = imagecodecs.jpeg2k_encode(COLOUR, codecformat="j2k", reversible=True, mct=True)
    assert np.array_equal(shown(COLOUR, uid.JPEG2000, frame, PhotometricInterpretation="YBR_RCT"), COLOUR)
    assert np.array_equal(shown(COLOUR, uid.JPEGLSLossless, imagecodecs.jpegls_encode(COLOUR)), COLOUR)


def test_colour_jpeg_is_converted_once(shown):
    orange, frame = np.full((16, 16, 3), (230, 120, 20), np.uint8), io.BytesIO()
    Image.fromarray(orange).save(frame, "JPEG", quality=95)
    image = shown(orange, uid.JPEGBaseline8Bit, frame.getvalue(), PhotometricInterpretation="YBR_FULL_422")
    assert np.abs(image - orange).max() <= 2


ENCODERS = {
    uid.JPEGExtended12Bit: lambda values: imagecodecs.jpeg8_encode(values, 100, bitspersample=12),
    uid.JPEGLosslessSV1: lambda values: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(
        values, codecformat="j2k", reversible=True
    ),
    uid.HTJ2KLossless: lambda values: imagecodecs.htj2k_encode(values, reversible=True),
}
each_compression = pytest.mark.parametrize("syntax", ENCODERS, ids=lambda syntax: syntax.keyword)


@each_compression
def test_every_compression_gives_the_same_pixels(shown, syntax):
    assert np.array_equal(shown(DEEP, syntax, ENCODERS[syntax](DEEP), BitsStored=12, **FULL_WINDOW), GREY)


def test_every_other_encoding_gives_the_same_pixels(shown, tmp_path):
    assert np.array_equal(shown(DEEP, uid.DeflatedExplicitVRLittleEndian, **FULL_WINDOW), GREY)
    assert np.array_equal(shown(DEEP.astype(">u2"), uid.ExplicitVRBigEndian, **FULL_WINDOW), GREY)
    packed, bare = scan(DEEP, **FULL_WINDOW), scan(DEEP, **FULL_WINDOW)
    packed.compress(uid.RLELossless, encoding_plugin="pydicom")
    save(tmp_path / "packed", packed)
    del bare.file_meta
    bare.save_as(tmp_path / "bare", implicit_vr=True)
    assert np.array_equal(read(tmp_path, SCHEMA, "predict").inputs["image"][..., 0], [GREY, GREY])


def test_the_projects_window_replaces_each_files_own(tmp_path):
    path = save(tmp_path / "a.dcm", scan(DEEP, RescaleIntercept=-1000, WindowCenter=40, WindowWidth=80))
    schema = SCHEMA.model_copy(update={"dicom_window": (-1000, 3080)})
    assert np.array_equal(read(path, schema, "predict").inputs["image"][0, ..., 0], GREY)
    with pytest.raises(InputError, match=r"data\.dicom_window takes"):
        read(path, SCHEMA.model_copy(update={"dicom_window": (400, 40)}), "predict")


# Folders and lists

NAMES = ["IM000001", "a.dcm", "B.DCM", "1.2.840.113619.2.55.3", "00000017"]


def test_a_folder_may_mix_any_names_with_pngs_and_other_objects(tmp_path):
    for name in NAMES:
        save(tmp_path / "cat" / name, scan(DEEP, **FULL_WINDOW))
    save(tmp_path / "dog" / "private", scan(GREY, kind="1.3.12.2.1107.5.9.1"))
    Image.fromarray(GREY).save(tmp_path / "dog" / "a.png")
    save(tmp_path / "DICOMDIR", scan(kind=uid.MediaStorageDirectoryStorage))
    save(tmp_path / "dog" / "report.dcm", scan(kind=uid.BasicTextSRStorage))
    save(tmp_path / "dog" / "outline.dcm", scan(GREY, kind=uid.SegmentationStorage))
    save(tmp_path / "dog" / "raw", scan(kind="1.3.12.2.1107.5.9.1"))
    (tmp_path / "dog" / "README").write_text("Dogs")
    profile = profile_of(tmp_path, None, None, NAMED)
    assert (profile.label_counts, profile.height, profile.width) == ({"cat": 5, "dog": 2}, 4, 6)
    assert profile.image_notes[0].startswith("5 file(s)")
    images = read(tmp_path, agree({"a": profile}).schema, "site").inputs["image"]
    assert np.array_equal(images, np.tile(GREY[..., None], (7, 1, 1, 1)))


def test_files_with_no_extension_are_not_taken_for_each_others_masks(tmp_path):
    save(tmp_path / "images" / "IM1", scan(GREY))
    save(tmp_path / "later" / "IM2", scan(GREY))
    assert read(tmp_path, SCHEMA, "predict").files == ("images/IM1", "later/IM2")


@pytest.mark.parametrize("names", [NAMES, ["IM1", "IM2"], ["S1/0001", "S1/0002"], ["00000017", "00000018"]])
def test_a_table_may_list_any_names(tmp_path, names):
    for at, name in enumerate(names):
        save(tmp_path / name, scan(COLOUR // (at + 1)))
    labels = [[*NAMED][at % 2] for at in range(len(names))]
    pl.DataFrame({"sex": "f", "file": names, "label": labels, "age": 1}).write_csv(
        path := tmp_path / "list.csv"
    )
    schema = agree({"a": profile_of(path, None, None, NAMED)}).schema
    images = read(path, schema, "site").inputs["image"]
    assert np.array_equal(images, [COLOUR // (at + 1) for at in range(len(names))])


def test_the_error_for_the_missing_extra_names_it(tmp_path, monkeypatch):
    save(tmp_path / "IM1", scan(GREY))
    (tmp_path / "list.csv").write_text("file,label\nIM1,cat\n")
    monkeypatch.setitem(sys.modules, "pydicom", None)
    for source in (tmp_path, tmp_path / "IM1", tmp_path / "list.csv"):
        with pytest.raises(InputError, match=r"unfed\[dicom\]"):
            read(source, SCHEMA, "predict")


# Refusals


@pytest.mark.parametrize(
    ("elements", "reason"),
    [
        ({"NumberOfFrames": 2, "Rows": 2}, "several frames"),
        ({"Rows": 2}, "several frames"),
        ({"Rows": 60000, "Columns": 60000}, "more than 80,000,000 pixels"),
        ({"Rows": 5}, "damaged"),
        ({"PhotometricInterpretation": "RGB"}, "damaged"),
        ({"PhotometricInterpretation": "CMYK"}, "colour model"),
        ({"syntax": uid.MPEG2MPML, "frame": b"film"}, "cannot decode"),
        ({"kind": uid.RTDoseStorage}, "another kind"),
    ],
)
def test_a_refusal_gives_its_reason(shown, elements, reason):
    with pytest.raises(InputError, match=reason):
        shown(GREY, **elements)


@each_compression
def test_a_frame_that_is_cut_short_or_of_another_size_is_refused(shown, syntax):
    noise = np.random.default_rng(0).integers(4096, size=(32, 48), dtype=np.uint16)
    frame = bytes(ENCODERS[syntax](noise))
    for values, content in [(noise, frame[: len(frame) // 2]), (noise[:8], frame), (noise.T, frame)]:
        with pytest.raises(InputError, match="damaged"):
            shown(values, syntax, content)


def test_an_image_that_breaks_off_anywhere_is_refused_and_never_left_out(tmp_path):
    save(tmp_path / "a.dcm", scan(GREY))
    content = save(tmp_path / "b.dcm", scan(GREY)).read_bytes()
    for end in (0, *range(130, len(content), 3)):
        (tmp_path / "b.dcm").write_bytes(content[:end])
        with pytest.raises(InputError, match="damaged"):
            read(tmp_path, SCHEMA, "predict")


def test_a_file_of_zeros_is_refused_quickly(tmp_path):
    with (path := tmp_path / "a.dcm").open("wb") as stream:
        stream.write(bytes(128) + b"DICM")
        stream.truncate(2**28)
    start = time.process_time()
    with pytest.raises(InputError, match="damaged"):
        read(path, SCHEMA, "predict")
    assert time.process_time() - start < 10  # reading to its end would take minutes


def test_a_deflated_file_is_not_unpacked_beyond_the_limit(tmp_path, monkeypatch):
    path = save(
        tmp_path / "a.dcm", scan(np.zeros((1100, 1100), np.uint8), uid.DeflatedExplicitVRLittleEndian)
    )
    monkeypatch.setattr(dicom_header, "LARGEST_FILE", 2**20)
    monkeypatch.delattr(zlib, "decompress")
    with pytest.raises(InputError, match="takes more than"):
        read(path, SCHEMA, "predict")


# Privacy


def marked(path, values, spoil=None, **elements):
    """A file with the marker in its name and its header. `spoil` names an element that gets it as an invalid value."""
    texts = ("PatientName", "PatientID", "InstitutionName", "StudyDescription", "AccessionNumber")
    dataset = scan(values, **dict.fromkeys(texts, MARKER), **elements)
    stand_in = "0" * (len(MARKER) - 1) + "1"
    if spoil:
        setattr(dataset, spoil, stand_in)
    content = save(path := path.with_name(f"{MARKER}-{path.name}"), dataset).read_bytes()
    path.write_bytes(content.replace(stand_in.encode(), MARKER.encode()))
    return path


@pytest.mark.filterwarnings(
    "ignore:Unknown encoding", "ignore:Invalid value"
)  # while the test writes its file
@pytest.mark.parametrize(
    "keyword",
    "SpecificCharacterSet SOPClassUID NumberOfFrames PhotometricInterpretation WindowCenter RescaleSlope".split(),  # noqa: SIM905
)
def test_no_error_warning_or_log_quotes_a_header_or_a_name(tmp_path, keyword, caplog, capfd):
    marked(tmp_path / "cat" / "1.dcm", DEEP, spoil=keyword)
    said = ""
    caplog.set_level("DEBUG", "pydicom")
    with warnings.catch_warnings(record=True) as caught, caplog.at_level("DEBUG"):
        warnings.simplefilter("always")
        try:
            read(tmp_path, SCHEMA, "site")
        except InputError as error:
            said = "".join(traceback.format_exception(error))
    said += caplog.text + "".join(capfd.readouterr()) + "".join(str(warning.message) for warning in caught)
    assert MARKER.lower() not in said.lower()


def test_folders_named_after_patients_do_not_become_classes(tmp_path):
    marked(tmp_path / f"{MARKER.upper()}_2024" / "CT" / "1", GREY)
    with pytest.raises(InputError, match="named after patients") as refusal:
        profile_of(tmp_path, None, None, {})
    assert MARKER.lower() not in str(refusal.value).lower()
    assert len(read(tmp_path, SCHEMA, "predict")) == 1


def test_nothing_that_a_site_sends_or_that_the_project_keeps_holds_a_header_value(tmp_path):
    sent = []

    class Tapped(LocalEngine):
        def run(self, tasks):
            for name, reply in super().run(tasks):
                sent.append(wire.encode(reply))
                yield name, reply

    random, sites = np.random.default_rng(0), {}
    for site in "ab":
        rows = []
        for at in range(60):
            values = (random.integers(1000, size=(8, 8)) + 2000 * (at % 2)).astype(np.uint16)
            path = marked(tmp_path / site / str(at), values, spoil="Modality", **FULL_WINDOW)
            rows.append({"file": path.name, "label": [*NAMED][at % 2], "person": f"{site}{at}"})
        sites[site] = tmp_path / site / "list.csv"
        pl.DataFrame(rows).write_csv(sites[site])
    settings = {"model.kind": "closed-form"}
    project = Project.init(
        tmp_path / "p", sites, label="label", id="person", settings=settings, engine=Tapped
    )
    project.train()
    (tmp_path / "ids.txt").write_text("a1\na2\n")
    project.forget(ids=tmp_path / "ids.txt")
    project.report(gains=False)
    assert project.predict(sites["b"])["prediction"].to_list() == ["cat", "dog"] * 30
    kept = [path.read_bytes() for path in (tmp_path / "p").rglob("*") if path.is_file()]
    assert any(b"dog" in reply for reply in sent)
    assert not any(MARKER.lower().encode() in content.lower() for content in sent + kept)


# Real files


@pytest.fixture
def real(shared_data):
    if not (shared_data / "dicom").is_dir():
        pytest.skip("no DICOM files in UNFED_DATA")
    return shared_data / "dicom"


def test_every_real_file_is_read_unless_it_is_a_volume(real):
    for file in pl.read_csv(real / "manifest.csv").iter_rows(named=True):
        if file["frames"] > 1:
            with pytest.raises(InputError, match="several frames"):
                dicom.rendered(real / file["file"], "It")
        else:
            image = np.asarray(dicom.rendered(real / file["file"], "It"))
            assert image.shape[:2] == (file["rows"], file["columns"])
            assert (image.ndim == 2) == file["photometric"].startswith("MONO")
            assert image.std() > 15


def test_a_real_radiograph_has_lungs_darker_than_the_spine(real):
    chest = np.asarray(dicom.rendered(real / "RG1_J2KI.dcm", "It").resize((12, 12)))
    assert chest[2, 3] + 30 < chest[8, 6]


def test_a_real_jpeg_ls_frame_equals_its_uncompressed_twin(real, shown):
    values = pydicom.dcmread(real / "emri_small.dcm").pixel_array[4]
    packed = pydicom.dcmread(real / "emri_small_jpeg_ls_lossless.dcm")
    frame = get_frame(packed.PixelData, 4, number_of_frames=10)
    assert np.array_equal(shown(values, uid.JPEGLSLossless, frame), shown(values))
