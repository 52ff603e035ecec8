//! `dedup`, `count` and `size`, run as programs.

mod approximate;
mod comparisons;
mod exact;
mod size;

use std::io::{Seek, Write};
use std::process::{Child, Command, Stdio};

/// `line` is split at blanks.
fn bloomgate(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bloomgate"));
    command.args(line.split_whitespace());
    command
}

fn piped(command: &mut Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

struct Outcome {
    status: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

fn run(command: &mut Command, input: impl AsRef<[u8]>) -> Outcome {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
    let output = command.stdin(file).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    Outcome { status: output.status.code(), stdout: output.stdout, stderr }
}

impl Outcome {
    #[track_caller]
    fn text(&self) -> &str {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        str::from_utf8(&self.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(self.text()).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        assert_eq!(self.status, Some(2), "{}", self.stderr);
        assert!(self.stderr.contains(cause), "{}", self.stderr);
    }
}

fn distinct_lines(count: usize) -> String {
    (0..count).map(|n| format!("user{n}@example.com\n")).collect()
}
