"""Which column has each role: the one that the role's [data] key names, or else the one with its reserved name."""

from ordmark.data.table import Table
from ordmark.errors import ModelError
from ordmark.spec import Data

# By [data] key.
RESERVED_COLUMN_NAMES = {
    "amt": ("AMT",),
    "addl": ("ADDL",),
    "ii": ("II",),
    "rate": ("RATE",),
    "duration": ("DUR", "TINF"),
    "ss": ("SS",),
    "cmt": ("CMT",),
    "evid": ("EVID",),
    "mdv": ("MDV",),
    "dvid": ("DVID",),
    "exit": ("EXIT",),
    "cnsr": ("CNSR",),
    "occasion": (),
}
EVENT_ROLES = ("amt", "addl", "ii", "rate", "ss", "cmt", "evid", "mdv", "dvid")  # NONMEM's data items


def find_role(table: Table, roles: Data, role: str) -> str | None:
    """Return the column of ``table`` that has ``role`` under ``roles``, or None."""
    specified_name = getattr(roles, role)
    if specified_name:
        return table.require_column(specified_name, f"It is named under [data] {role}.")
    candidates = filter(None, map(table.find_column, RESERVED_COLUMN_NAMES[role]))
    columns = [column for column in candidates if not is_column_assigned(roles, column)]
    if len(columns) > 1:
        problem = f"{table.source} has both {columns[0]} and {columns[1]}."
        raise ModelError(f"[data] {role}", f'{problem} Name the one to use, as in {role} = "{columns[0]}".')
    return columns[0] if columns else None


def is_column_assigned(roles: Data, column: str) -> bool:
    """Return whether ``roles`` gives ``column`` a use that overrides its reserved name.

    The key ``dvid`` does not, since CMT can identify both an outcome and the state that takes a dose.
    """
    role_columns = [getattr(roles, role) for role in RESERVED_COLUMN_NAMES if role != "dvid"]
    assigned_columns = [roles.id, roles.time, *roles.covariates, *filter(None, role_columns)]
    return column.casefold() in {name.casefold() for name in assigned_columns}


def get_role_name(roles: Data, role: str) -> str:
    """Return the name under which a generated table must hold the column that has ``role`` under ``roles``."""
    name: str | None = getattr(roles, role)
    return name or RESERVED_COLUMN_NAMES[role][0]


def validate_roles(table: Table, roles: Data) -> None:
    """Raise `InputError` if ``roles`` names a column that ``table`` lacks."""
    for role in RESERVED_COLUMN_NAMES:
        if getattr(roles, role):
            find_role(table, roles, role)


def drop_absent_roles(roles: Data, table: Table) -> Data:
    """Return ``roles`` without the keys that name a column absent from ``table``, which is a design."""
    absent_roles = [
        role for role in RESERVED_COLUMN_NAMES if getattr(roles, role) and not table.find_column(getattr(roles, role))
    ]
    carry_rules = {name: rule for name, rule in roles.carry_by_column.items() if table.find_column(name)}
    return roles.model_copy(update={**dict.fromkeys(absent_roles), "carry_by_column": carry_rules})
