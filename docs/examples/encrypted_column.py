"""A SQLAlchemy column that is encrypted under a key ring.

cryptoframe ring create fields aes256       # once
python encrypted_column.py add alice 078-05-1120
python encrypted_column.py show alice
"""

import sys

import sqlalchemy as sql

import cryptoframe as cf


class EncryptedText(sql.TypeDecorator):
    """Text that the database sees only encrypted, so it can neither search nor sort it."""

    impl = sql.LargeBinary
    cache_ok = True

    def __init__(self, ring: cf.KeyRing, context: bytes) -> None:
        """The context keeps a value from being moved to another column, but not to another row."""
        super().__init__()
        self.ring, self.context = ring, context

    def process_bind_param(self, value, dialect):
        return None if value is None else self.ring.encrypt(value.encode(), self.context)

    def process_result_value(self, value, dialect):
        return None if value is None else self.ring.decrypt(value, self.context).decode()


if __name__ == "__main__":
    sqlite = sql.create_engine("sqlite:///people.db", poolclass=sql.NullPool)
    with cf.open() as engine, sqlite.begin() as database:
        ring = cf.KeyRing(engine, "fields")
        people = sql.Table(
            "people",
            sql.MetaData(),
            sql.Column("name", sql.Text, primary_key=True),
            sql.Column("tax_id", EncryptedText(ring, b"people.tax_id")),
        )
        people.create(database, checkfirst=True)
        match sys.argv[1:]:
            case ["add", name, tax_id]:
                database.execute(people.insert().values(name=name, tax_id=tax_id))
            case ["show", name]:
                print(database.scalar(sql.select(people.c.tax_id).where(people.c.name == name)))
            case _:
                sys.exit(__doc__)
