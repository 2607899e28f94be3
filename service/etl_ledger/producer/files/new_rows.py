"""The rows of a file that no earlier import has sent to another run.

A file that begins with the rows of the last import may have been appended to, or written again by a job that met the
same bad rows and more. Nothing in the file tells the two apart. So rows are left out only where its tool is known to
append, or the user says so: a row that is sent twice does less harm than one that is never sent.
"""

import itertools
import logging
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from etl_ledger.adapters.files import failure_log, layouts
from etl_ledger.adapters.files.table import HEAD_LINES, Table
from etl_ledger.producer.files.bookmark import Bookmark, BookmarkFile, RowDigest, inode_of
from etl_ledger.producer.files.input_file import OpenFile, Progress
from etl_ledger.rules.nesting import Nesting
from etl_ledger.settings import ProducerSettings

log = logging.getLogger(__name__)


class NewRows:
    def __init__(
        self,
        settings: ProducerSettings,
        file: OpenFile,
        wanted: Collection[str],
        run: Nesting,
        *,
        source: str,
        appended: bool | None,
    ) -> None:
        """`appended` is what the user has said, if anything. `source` stands for the name of a stream."""
        self.file, self._wanted, self._said = file, wanted, appended
        with file.table(wanted, lambda _: None) as table:
            head = (line.columns for line in itertools.islice(table.lines, HEAD_LINES))
            first = next(filter(None, head), {})
            self.is_failure_log = failure_log.is_log(table.names or first)
            self._tool_appends = self.is_failure_log or layouts.is_informaticas([*first.values()])
            self.file_id, self.written_at = file.digest(), file.written_at
        self.run_id = run.joined_run_id or f"import-{self.file_id}"
        name = str(file.given.path.absolute()) if file.has_path else source
        self._saved = BookmarkFile(settings, run.job, name, file.sheet) if file.has_path or appended else None
        self._last = self._saved.read() if self._saved else None
        self._read: RowDigest | None = None
        self.left_out = self._sent_before(self._last) if self._last and appended is not False else 0

    @property
    def sent_to(self) -> str | None:
        """The other run that has all of this very file's rows."""
        last = self._last
        is_elsewhere = last and last.file_id == self.file_id and last.run_id != self.run_id
        return last.run_id if last and is_elsewhere and self.left_out else None

    @property
    def may_hide_rejects(self) -> bool:
        """Whether rows were left out that, for all we know, are still bad."""
        return bool(self.left_out) and not self._said

    def _sent_before(self, last: Bookmark) -> int:
        if last.file_id == self.file_id:
            # The same run gets the same events again, which adds nothing and makes up for any that were lost.
            return last.left_out if last.run_id == self.run_id else last.rows
        digest = RowDigest()
        with self.file.table(self._wanted, lambda _: None) as table:
            deque(digest.passing(itertools.islice(table.lines, last.rows)), maxlen=0)
            has_more = next(table.lines, None) is not None
        if digest.rows < last.rows or (digest.whole != last.digest and digest.but_last != last.digest_but_last):
            return 0
        same = last.rows if digest.whole == last.digest else last.rows - 1
        if self._said or self.is_failure_log:  # each line of a log has its time
            return same
        if not (has_more and same and inode_of(self.file) == last.inode):
            return 0
        if self._tool_appends:
            return same
        if same == last.rows:
            said = "%s begins with the %d rows of its last import, which are sent again; if it is appended to, give %s"
            log.warning(said, self.file.given.name, same, "--appended")
        return 0

    @contextmanager
    def table(self, progress: Progress) -> Iterator[Table]:
        """Each reading gives the rows that the first did, though the file may grow meanwhile."""
        with self.file.table(self._wanted, progress) as table:
            self.file.check_unchanged()
            digest = self._read or RowDigest()
            lines = itertools.islice(table.lines, digest.rows) if self._read else digest.passing(table.lines)
            yield table._replace(lines=itertools.islice(lines, self.left_out, None))
            if not self._read:
                self.file.check_unchanged()
            self._read = digest

    def remember(self) -> None:
        """Call it once Kafka or the spool has every event."""
        if not (self._saved and self._read):
            return
        read, inode = self._read, inode_of(self.file)
        but_last = read.but_last if self.file.ends_mid_line else None
        own = Bookmark(self.file_id, self.run_id, inode, self.left_out, read.rows, read.whole, but_last)
        try:
            self._saved.write(self._last if self._last and self.sent_to else own)
        except OSError as error:
            said = "%s cannot be written (%s), so the next import of %s will send every row; set ETL_LEDGER_SPOOL_DIR"
            log.warning(said, self._saved.path.parent, error.strerror, self.file.given.name)
