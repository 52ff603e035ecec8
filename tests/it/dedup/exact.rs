use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};

use super::{bloomgate, distinct_lines, piped, run};

#[test]
fn files_and_standard_input_are_merged_in_first_seen_order() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("one"), "c\na\nc").unwrap();
    fs::write(dir.path().join("two"), "d\nb\na\n").unwrap();
    let merge = |line| run(bloomgate(line).current_dir(&dir), "b\nc\n");
    assert_eq!(merge("dedup one - two").text(), "c\na\nb\nd\n");
    assert_eq!(merge("count one - two").text(), "4\n");
    assert_eq!(merge("count --json one").json(), serde_json::json!({"lines": 3, "distinct": 2}));

    let mistyped = merge("dedup one three");
    mistyped.assert_refused("three: No such file");
    assert!(mistyped.stdout.is_empty());
}

#[test]
fn lines_are_bytes() {
    let distinct = b"a\nA\na\r\na \n\n\xff\0\n";
    assert_eq!(run(&mut bloomgate("dedup"), distinct.repeat(2)).stdout, distinct);
    assert_eq!(run(&mut bloomgate("dedup"), "").text(), "");
    assert_eq!(run(&mut bloomgate("count"), "").text(), "0\n");
}

#[test]
fn input_larger_than_memory_loses_nothing() {
    let lines = distinct_lines(60_000);
    assert!(run(&mut bloomgate("dedup --memory 1MB"), lines.repeat(2)).text() == lines);
    assert_eq!(run(&mut bloomgate("count --memory 1MB"), lines.repeat(2)).text(), "60000\n");
}

#[test]
fn an_unusable_folder_or_size_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let missing = dir.path().join("missing");
    run(bloomgate("dedup --temp-dir").arg(&missing), "a\n").assert_refused("--temp-dir");
    run(bloomgate("count --memory 1MB").env("TMPDIR", &missing), distinct_lines(60_000))
        .assert_refused("cannot create a temporary file in");
    run(&mut bloomgate("dedup --memory 256"), "").assert_refused("with a unit");
}

#[test]
fn a_new_line_is_printed_before_the_next_arrives() {
    for line in ["dedup", "dedup --approximate --entries 1000"] {
        let mut child = piped(&mut bloomgate(line));
        let mut printed = BufReader::new(child.stdout.take().unwrap()).lines();
        for (input, expected) in [("a\n", "a"), ("a\nb\n", "b")] {
            child.stdin.as_ref().unwrap().write_all(input.as_bytes()).unwrap();
            assert_eq!(printed.next().unwrap().unwrap(), expected);
        }
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, distinct_lines(100_000)).unwrap();
    // The last case closes while lines come back from the disk.
    for (line, wanted) in [
        ("count", 0),
        ("dedup", 1),
        ("dedup --approximate --entries 1M", 1),
        ("dedup --memory 1MB", 50_000),
    ] {
        let mut child = piped(bloomgate(line).arg(file.path()));
        let stdout = BufReader::new(child.stdout.take().unwrap());
        assert_eq!(stdout.lines().take(wanted).count(), wanted);
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{line}: {output:?}");
    }
}

#[test]
fn neither_ctrl_c_nor_a_kill_leaves_files_behind() {
    // Started in the background, this program ignores SIGINT, and its children would as well.
    signal_hook::flag::register_conditional_default(libc::SIGINT, Arc::new(true.into())).unwrap();
    for signal in [Signal::INT, Signal::KILL] {
        let dir = tempfile::tempdir().unwrap();
        let mut child = piped(bloomgate("count --memory 1MB --temp-dir").arg(dir.path()));
        // Far more than memory and the pipe hold together, so it has spilled when this returns.
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(distinct_lines(150_000).as_bytes()).unwrap();
        let folder = dir.path().canonicalize().unwrap();
        let open_files = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().flatten();
        let mut targets = open_files.filter_map(|file| fs::read_link(file.path()).ok());
        assert!(targets.any(|target| target.starts_with(&folder)));

        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
    }
}
