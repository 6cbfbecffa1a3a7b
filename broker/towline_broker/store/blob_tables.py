"""The table by which several processes write and delete blobs' files without losing or leaking one."""

from sqlmodel import Field, SQLModel

from towline_broker.store.declaring import table_of


class LooseBlob(SQLModel, table=True):
    """A file that may exist although no blob has it: it is arriving, or it has been dropped."""

    __tablename__ = "loose_blob"
    name: str = Field(primary_key=True)
    upload: str | None = Field(default=None, index=True)  # its sender and digest, by which it is resumed
    writer: str | None = None  # the one request that may make a blob of it; None once it is given up
    due: float = Field(index=True)  # when it is deleted


loose_blobs = table_of(LooseBlob)
