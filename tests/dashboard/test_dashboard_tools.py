import io
import re
import zipfile

import pytest
from busy_network import Operator
from msgspec.structs import replace

from pocl.tasks import dashboard_tools
from pocl_chaincode.calls import CancelTask
from pocl_chaincode.tables import TASK
from pocl_learning.models import read_blueprint
from pocl_learning.weights import packing

FORM = {"name": "new", "task.model": "mlp", "data.source": "digits", "task.rounds": "7"}


@pytest.fixture
def operator(network, tmp_path):
    return Operator(network.ledger, tmp_path / "artifacts", dashboard_tools.find_tools()).log_in()


def upload(name, rows=80):
    lines = ["id,size,ill", *(f"{n},{n % 9} kg,{'yes' if n % 2 else 'no'}" for n in range(rows))]
    file = io.BytesIO("\n".join(lines).encode()), name
    return {"data.source": "", "data.source.file": file}


def test_the_form_offers_what_is_built_in(operator):
    from pocl_learning.data.built_in import BUILT_IN
    from pocl_learning.methods import METHODS
    from pocl_learning.models import BUILT_IN_MODELS as MODELS

    offered = re.findall(r"<option >(.*?)</option>", operator.get("/new-task").text)
    assert {*MODELS, *BUILT_IN, *METHODS} <= set(offered)


@pytest.mark.parametrize("field", ["task.model", "data.source"])
def test_text_from_the_browser_is_never_a_path(network, operator, tmp_path, field):
    (tmp_path / "local.csv").write_bytes(upload("")["data.source.file"][0].read())
    response = operator.post("/new-task", FORM | {field: str(tmp_path / "local.csv")})
    assert (response.status_code, "must be an upload, or one of" in response.text) == (400, True)
    assert network.ledger.get(TASK, "new") is None


def test_a_bad_form_comes_back_filled_in_with_the_reason(operator):
    text = operator.post("/new-task", FORM | {"task.epochs": "0"}).text
    assert "task.epochs" in text.partition('role="alert">')[2].partition("<")[0]
    assert 'name="task.rounds" value="7"' in text
    assert "ends in .csv" in operator.post("/new-task", FORM | upload("runs.h5")).text
    assert "already is a task" in operator.post("/new-task", FORM | {"name": "digits"}).text


def test_an_upload_becomes_a_task_and_its_model_a_keras_file(network, operator):
    form = FORM | upload("../../Clinic.CSV") | {"data.label": "ill"}
    assert "Task new is in the queue" in operator.post("/new-task", form).text
    task = network.ledger.need(TASK, "new")
    assert (task.rounds, task.judging, task.data, task.test_set) == (7, "models", None, None)
    columns = read_blueprint(operator.artifacts.get(task.blueprint)).schema.columns
    assert [(column.name, column.unit) for column in columns] == [("size", "kg")]
    network.do("g1", CancelTask("digits"))
    trained = packing.dump(packing.load(operator.artifacts.get(task.weights)), "trained")
    model, verdict = operator.artifacts.put(trained), network.verdict
    network.verdict = lambda contest: replace(verdict(contest), model=model)
    network.play()
    file = operator.get(f"/models/{model}/keras")
    assert {"config.json", "model.weights.h5"} <= {
        *zipfile.ZipFile(io.BytesIO(file.data)).namelist()
    }
