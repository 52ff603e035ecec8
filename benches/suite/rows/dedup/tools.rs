//! How each tool is asked. Peers may print in any order, which spares them work.

use std::path::Path;

use crate::bench::Bench;
use crate::command::Timed;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    Dedup,
    Count,
}

impl Task {
    pub fn name(self) -> &'static str {
        match self {
            Self::Dedup => "dedup",
            Self::Count => "count",
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Peer {
    Sort,
    Awk,
    Duckdb,
}

pub struct Job<'a> {
    pub bench: &'a Bench,
    pub task: Task,
    pub input: &'a Path,
    pub temporary_dir: &'a Path,
}

impl Job<'_> {
    pub fn ours(&self) -> Timed {
        let ours = self.bench.bloomgate(self.task.name()).flag("--temp-dir", self.temporary_dir);
        ours.flag("--memory", "256MiB").arg(self.input)
    }

    pub fn by(&self, peer: Peer) -> Timed {
        let awk = |script| self.bench.program("awk").arg(script).arg(self.input);
        match (peer, self.task) {
            (Peer::Sort, Task::Dedup) => self.sort(),
            (Peer::Sort, Task::Count) => self.sort().counted(),
            (Peer::Awk, Task::Dedup) => awk("!s[$0]++"),
            (Peer::Awk, Task::Count) => awk("{ s[$0] } END { print length(s) }"),
            (Peer::Duckdb, _) => {
                self.bench.program("duckdb").args(["-noheader", "-list", "-c", &self.sql()])
            }
        }
    }

    fn sort(&self) -> Timed {
        let threads = format!("--parallel={}", bloomgate::parallel::cores());
        // Enough to merge all runs in one pass.
        let merge = "--batch-size=512";
        let sort = self.bench.program("sort").args(["-u", "-S", "50%", &threads, merge]);
        sort.flag("-T", self.temporary_dir).arg(self.input)
    }

    fn sql(&self) -> String {
        let quoted = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', "''"));
        let (input, dir) = (quoted(self.input), quoted(self.temporary_dir));
        let distinct = format!(
            "SELECT DISTINCT line FROM read_csv({input}, columns = {{'line': 'VARCHAR'}}, \
             auto_detect = false, header = false, quote = '', escape = '')"
        );
        let query = match self.task {
            Task::Dedup => format!(
                "COPY ({distinct}) TO '/dev/stdout' (FORMAT csv, HEADER false, QUOTE '', ESCAPE '')"
            ),
            Task::Count => format!("SELECT count(*) FROM ({distinct})"),
        };
        format!("SET temp_directory = {dir}; SET preserve_insertion_order = false; {query}")
    }
}
