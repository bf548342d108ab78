"""Giving a new governor's key to its organisation's admin app."""

from pocl_ledger.files import write_file
from pocl_ledger.home import Home
from pocl_network.containers import Project
from pocl_network.layout import Layout


def hand_over(home: Home, governor: str, organisation: str) -> bool:
    """False unless that admin app runs from this home. It uses the key once the ledger says so."""
    key, admin = home.key_path(governor), f"{organisation}-admin"
    if Project.marks(home.folder):
        return Project.load(home.folder).copy_key(key, admin)
    folder = Layout.in_home(home.folder).node(admin)
    if folder.exists():
        write_file(folder / key.name, key.read_bytes(), mode=0o600)
    return folder.exists()
