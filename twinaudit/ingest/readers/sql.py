"""The rows of a SQL query. The connection's URL comes from the environment, and is never shown or stored."""

import os
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from twinaudit.errors import InputError
from twinaudit.extras import library
from twinaudit.ingest import records
from twinaudit.ingest.stored import Stored
from twinaudit.spec.data_keys import Data


def read(data: Data, expected: Collection[str]) -> Stored:
    sqlalchemy = library("sqlalchemy", "sql")
    url = _url(sqlalchemy, str(data.connection_env))

    def batches() -> Iterator[pa.Table]:
        # The transaction is never committed. PostgreSQL also refuses any write within it.
        with sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool).connect() as connection:
            connection.execution_options(
                yield_per=records.BATCH_ROWS, no_parameters=True, postgresql_readonly=True
            )
            result = connection.exec_driver_sql(data.sql)
            names = list(result.keys())
            for rows in result.partitions(records.BATCH_ROWS):
                yield records.batch_of(zip(names, zip(*rows, strict=True), strict=True))

    try:
        return records.stored(batches())
    except ImportError as error:
        extra = 'pip install "twinaudit[sql]"' if error.name == "psycopg" else "Install it"
        raise InputError(f"this database needs the driver {error.name}. {extra}.") from None
    except sqlalchemy.exc.SQLAlchemyError as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        for secret in (url.password, *url.normalized_query.get("password", ())):
            cause = cause.replace(secret, "***") if secret else cause
        advice = f"Mend data.sql, or the URL in {data.connection_env}."
        raise InputError(f"it failed ({cause:.300}). {advice}", f"it failed. {advice}") from None


def _url(sqlalchemy: Any, variable: str) -> Any:
    example = "such as postgresql://user:password@host/database"
    if not (typed := os.environ.get(variable, "").strip()):
        raise InputError(f"the environment variable {variable} is not set. Set it to a URL, {example}.")
    try:
        url = sqlalchemy.make_url(typed)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        url = None
    if url is None or "@" in f"{url.host}{url.database if url.host else ''}":  # part of a password
        raise InputError(f"{variable} must hold a URL, {example}. In a password, write @ as %40.")
    if url.get_backend_name() == "sqlite" and not os.path.isfile(
        url.database or ""
    ):  # SQLite would create it
        raise InputError(f"the SQLite file that {variable} names does not exist. Mend its path.")
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url
