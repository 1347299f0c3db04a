import pytest

from moorage.agent.process import _alone_in
from moorage.model.errors import MoorageError


def test_the_state_directory_is_private_and_has_one_agent(tmp_path):
    tmp_path.chmod(0o755)
    with _alone_in(tmp_path):
        assert tmp_path.stat().st_mode & 0o777 == 0o700
        with pytest.raises(MoorageError, match="another agent is using"), _alone_in(tmp_path):
            pass
