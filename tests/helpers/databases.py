"""Connections to real databases, each with one table `t` that is loaded as users would load it."""

import os
import sqlite3

import duckdb
import numpy as np
import psycopg
import pyarrow as pa
import pytest

POSTGRES_TYPE_BY_ARROW_TYPE = {
    "double": "float8",
    "float": "real",
    "int64": "bigint",
    "uint64": "numeric",
    "bool": "boolean",
    "string": "text",
    "large_string": "text",
    "binary": "bytea",
    "date32": "date",
    "timestamp": "timestamp",
    "duration": "interval",
    "time64": "time",
}


def quote_column_name(name):
    return '"' + name.replace('"', '""') + '"'


def get_postgres_type(arrow_type):
    name = POSTGRES_TYPE_BY_ARROW_TYPE[str(arrow_type).partition("[")[0]]
    return f"{name}tz" if getattr(arrow_type, "tz", None) else name


def convert_to_arrow_table(X):
    """Convert a dataframe, so that half of its missing floats are NaN and half are NULL."""
    columns = {"row_number": pa.array(range(len(X)))}
    for name, column in X.items():
        columns[name] = pa.array(column)
        if column.dtype.kind == "f":
            is_null = column.isna().to_numpy() & (np.arange(len(X)) % 2 == 0)
            columns[name] = pa.array(column.to_numpy(), mask=is_null)
    return pa.table(columns)


class Database:
    def evaluate_expression(self, expression):
        rows = self.connection.execute(f"SELECT {expression} FROM t ORDER BY row_number")
        return [value for (value,) in rows.fetchall()]


class SQLiteDatabase(Database):
    dialect = "sqlite"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def load_table(self, X):
        X = X.reset_index(drop=True)
        for name in [name for name in X if X[name].dtype.kind == "m"]:
            X[name] = X[name].to_numpy().view(np.int64)  # as pandas does, but with a warning
        for name in [name for name in X if X[name].dtype.kind == "M"]:
            X[name] = X[name].map(str, na_action="ignore")  # pandas would drop nanoseconds
        X.to_sql("t", self.connection, if_exists="replace", index_label="row_number")


class DuckDBDatabase(Database):
    dialect = "duckdb"

    def __init__(self):
        self.connection = duckdb.connect(config={"threads": 1})
        self.connection.execute("SET TimeZone = 'Asia/Taipei'")

    def load_table(self, X):
        self.connection.register("source", convert_to_arrow_table(X))
        self.connection.execute("CREATE OR REPLACE TABLE t AS FROM source")


class PostgresDatabase(Database):
    dialect = "postgres"

    def __init__(self):
        if not (address := os.environ.get("FASTTREE_POSTGRES")):
            fail_or_skip = pytest.fail if os.environ.get("CI") else pytest.skip
            fail_or_skip("FASTTREE_POSTGRES does not name a PostgreSQL server.")
        self.connection = psycopg.connect(address, autocommit=True)
        self.connection.execute("SET TimeZone = 'Asia/Taipei'")

    def load_table(self, X):
        table = convert_to_arrow_table(X)
        columns = [
            f"{quote_column_name(field.name)} {get_postgres_type(field.type)}"
            for field in table.schema
        ]
        self.connection.execute(
            f"DROP TABLE IF EXISTS pg_temp.t; CREATE TEMP TABLE t ({', '.join(columns)})"
        )
        with self.connection.cursor().copy("COPY t FROM STDIN") as copy:
            for row in zip(*(column.to_pylist() for column in table.columns), strict=True):
                copy.write_row(row)
