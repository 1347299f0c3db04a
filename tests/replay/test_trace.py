import gzip
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from moorage.model.errors import InvalidInput
from moorage.replay.trace import read_nodes, read_pods
from tests.support.traces import node, pod

HEADER = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos\n"
ROWS = "café,12000,16384,1,460,A10|T4,LS\ntrain,64000,262144,8,1000,,BE\netl,500,0,0,0,,BE\n"
CLEAN = HEADER + ROWS
PODS = [
    pod("café", 1, 460, cpu=12000, memory=16384, models={"A10", "T4"}),
    pod("train", 8, cpu=64000, memory=262144),
    pod("etl", 0, cpu=500, memory=0),
]
SEMICOLONS = CLEAN.replace(",", ";")


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "trace.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


SAME_AS_CLEAN = {
    "clean": CLEAN,
    "UTF-8 with a byte order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no mark, little-endian": CLEAN.encode("utf-16-le"),
    "UTF-16 with no mark, big-endian": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR alone": CLEAN.replace("\n", "\r"),
    "no final line break": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "a sep= line": "sep=;\n" + SEMICOLONS,
    "header case and spaces": " Name ,CPU milli,Memory_MiB,NUM-GPU, GPU_Milli,GPU Spec,QoS\n" + ROWS,
    "spaces round values": CLEAN.replace(",", " , ").replace("|", " | "),
    "every field quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "titles above the header": 'Pods, by name; "March\n,,,\n\n' + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n ,,,\n"),
    "trailing empty columns": CLEAN.replace("\n", ",,\n"),
    "trailing empty fields in rows only": HEADER + ROWS.replace("\n", ",,\n"),
    "empty fields left off a row's end": CLEAN.replace(",,BE", ""),
    "an unnamed index column": "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines())),
    "a line break in a column that is not read": CLEAN.replace("LS", '"two\nlines"'),
    "two files joined": CLEAN.replace("train", "\ufeff" + HEADER + "train"),
    "whole numbers as decimals": CLEAN.replace("1000", "1000.0").replace("12000", "1.2E+04"),
    "decimal commas": SEMICOLONS.replace("460", "460,00"),
    "thousands separators": CLEAN.replace("262144", '"262,144"').replace("12000", "12 000"),
    "points for thousands, with decimals to prove it": SEMICOLONS.replace("12000", "12.000,00"),
    "a data tool's word for no models": CLEAN.replace(",,", ",NaN,"),
    "models on a pod that wants no GPU": CLEAN.replace("0,0,,", "0,0,T4,"),
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=list(SAME_AS_CLEAN))
def test_files_as_people_save_them_read_like_clean_ones(saved, content):
    assert read_pods(saved(content)) == (PODS, [])


def test_columns_come_in_any_order_and_models_are_optional(saved):
    path = saved("gpu_milli,num_gpu,name,memory_mib,cpu_milli\n250,2,a,3,4\n")
    assert read_pods(path) == ([pod("a", 2, 250, cpu=4, memory=3)], [])


BAD_ROWS = {
    "a negative amount": ("bad,-1,1,1,500,,", "cpu_milli is '-1', but it must be from 0 to"),
    "a huge amount": ("bad,1,1e300,1,500,,", "memory_mib is '1e300', but it must be from 0 to"),
    "thousands of digits": (f"bad,{'9' * 5000},1,1,500,,", "99...', but it must be from 0 to"),
    "a unit": ("bad,1,8Gi,1,500,,", "memory_mib is '8Gi', which is not a number"),
    "not a number": ("bad,nan,1,1,500,,", "cpu_milli is 'nan', which is not a number"),
    "an empty amount": ("bad,1,,1,500,,", "memory_mib is empty"),
    "a fraction": ("bad,1,1,1,0.5,,", "gpu_milli is '0.5', but it must be a whole number"),
    "a point that could mean two things": ("bad,12.000,1,1,500,,", "could mark thousands or decimals"),
    "a share above a whole GPU": ("bad,1,1,1,1001,,", "gpu_milli is '1001', but it must be from 0 to 1000"),
    "a share with no devices": ("bad,1,1,0,500,,", "gpu_milli is 500, but num_gpu is 0"),
    "devices with no share": ("bad,1,1,2,0,,", "num_gpu is 2, but gpu_milli is 0"),
    "too few fields": ("bad,1,1", "the header has 7 fields, but this row has 3"),
    "too many fields": ("bad,1,1,1,500,A10,T4,LS", "the header has 7 fields, but this row has 8"),
    "a quote that is never closed": ('bad,1,1,1,500,"T4,LS', "a quotation mark is never closed"),
    "a field beyond what CSV readers take": (f"bad,1,1,1,500,,{'x' * 200_000}", "the row is not CSV"),
    "a control character": ("bad,1,1,1,500,T4\x1b[0m,", "gpu_spec holds a line break or another control character"),
}


@pytest.mark.parametrize(("row", "cause"), BAD_ROWS.values(), ids=list(BAD_ROWS))
def test_a_bad_row_is_named_and_spoils_no_other(saved, row, cause):
    path = saved(CLEAN.replace("train", f"\n{row}\ntrain"))
    pods, [skipped] = read_pods(path)
    assert pods == PODS
    assert (skipped.name, skipped.position) == ("bad", 1)
    assert skipped.message.startswith(f"{path}, line 4: pod 'bad': ")
    assert cause in skipped.message


BAD_LAST_ROWS = {
    "a repeated name": ("train,1,1,0,0,,\n", "line 5: pod 'train': line 3 has the same name"),
    "no name": (",1,1,0,0,,\n", "line 5: name is empty"),
    "totals": ("Total,76500,278528,9,1000,,\n", "line 5: pod 'Total': this looks like a row of totals"),
    "a file cut off inside a number": ("last,1,1,1,10", "line 5: pod 'last': the header has 7 fields"),
}


@pytest.mark.parametrize(("row", "message"), BAD_LAST_ROWS.values(), ids=list(BAD_LAST_ROWS))
def test_a_row_that_is_no_new_pod_is_refused(saved, row, message):
    pods, [skipped] = read_pods(saved(CLEAN + row))
    assert pods == PODS
    assert message in skipped.message


def test_a_comma_that_could_be_decimal_is_not_guessed(saved):
    pods, [skipped] = read_pods(saved(SEMICOLONS.replace("12000", "12,000")))
    assert pods == PODS[1:]
    assert "',' could mark thousands or decimals" in skipped.message


UNUSABLE = {
    "an empty file": (b"", "has no header. It needs the columns name, cpu_milli, memory_mib, num_gpu, gpu_milli"),
    "a missing column": ("Title\n" + CLEAN.replace("num_gpu", "gpus"), "line 2: the header lacks num_gpu."),
    "a column twice": (CLEAN.replace("qos", "CPU_MILLI"), "line 1: the column cpu_milli appears twice"),
    "a compressed file": (gzip.compress(CLEAN.encode(), mtime=0), "is a workbook or an archive"),
}


@pytest.mark.parametrize(("content", "message"), UNUSABLE.values(), ids=list(UNUSABLE))
def test_an_unusable_file_is_an_error(saved, content, message):
    with pytest.raises(InvalidInput, match=re.escape(message)):
        read_pods(saved(content))


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(InvalidInput, match=r"cannot read .*absent\.csv: No such file"):
        read_nodes(tmp_path / "absent.csv")


def test_nodes_are_read_around_a_bad_one(saved):
    path = saved("sn,cpu_milli,memory_mib,gpu,model\na,8000,1024,2,T4\nb,8000,1024,99999,T4\nc,4000,512,0,\n")
    nodes, [skipped] = read_nodes(path)
    assert nodes == [node("a", 2, cpu=8000, memory=1024), node("c", 0, cpu=4000, memory=512, model="")]
    assert skipped.message == f"{path}, line 3: node 'b': gpu is '99999', but it must be from 0 to 256"


@settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(alphabet='01,.;"e- \t\0x', max_size=30))
def test_no_garbled_line_costs_the_rows_around_it(saved, line):
    pods, _ = read_pods(saved(CLEAN.replace("train", f"{line}\ntrain")))
    assert [each for each in pods if each in PODS] == PODS
