//! How each tool is asked. Peers may print in any order, which spares them work.

use std::path::Path;

use bytesize::ByteSize;
use clap::ValueEnum;

use crate::process::Invocation;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Task {
    Dedup,
    Count,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Peer {
    Sort,
    Awk,
    Duckdb,
}

pub fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

pub fn bloomgate(arguments: &[&str]) -> Invocation {
    invocation(&[&[env!("CARGO_BIN_EXE_bloomgate")], arguments].concat())
}

fn invocation(words: &[&str]) -> Invocation {
    Invocation { words: words.iter().map(ToString::to_string).collect(), is_counted: false }
}

pub struct Job<'a> {
    pub task: Task,
    pub input: &'a str,
    pub temporary_dir: &'a str,
    /// `None` is as much as the tool likes.
    pub memory: Option<ByteSize>,
}

impl Job<'_> {
    pub fn ours(&self) -> Invocation {
        let memory = self.memory.map(|memory| format!("--memory={}", memory.as_u64()));
        let mut ours = bloomgate(&[&name(self.task), "--temp-dir", self.temporary_dir, self.input]);
        ours.words.extend(memory);
        ours
    }

    pub fn by(&self, peer: Peer, duckdb: &Path) -> Invocation {
        match (peer, self.task) {
            (Peer::Sort, task) => Invocation { is_counted: task == Task::Count, ..self.sort() },
            (Peer::Awk, Task::Dedup) => invocation(&["awk", "!s[$0]++", self.input]),
            (Peer::Awk, Task::Count) => {
                invocation(&["awk", "{ s[$0] } END { print length(s) }", self.input])
            }
            (Peer::Duckdb, _) => {
                invocation(&[&duckdb.to_string_lossy(), "-noheader", "-list", "-c", &self.sql()])
            }
        }
    }

    fn sort(&self) -> Invocation {
        let memory = self.memory.map_or("75%".into(), |memory| format!("{}b", memory.as_u64()));
        let threads = format!("--parallel={}", bloomgate::parallel::cores());
        // Enough to merge all runs in one pass.
        let merge = "--batch-size=512";
        let dir = self.temporary_dir;
        invocation(&["sort", "-u", "-S", &memory, &threads, merge, "-T", dir, self.input])
    }

    fn sql(&self) -> String {
        let quoted = |path: &str| format!("'{}'", path.replace('\'', "''"));
        let (input, dir) = (quoted(self.input), quoted(self.temporary_dir));
        let limit = self.memory.map(|memory| format!("SET memory_limit = '{}B';", memory.as_u64()));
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
        let limit = limit.unwrap_or_default();
        format!("{limit} SET temp_directory = {dir}; SET preserve_insertion_order = false; {query}")
    }
}
