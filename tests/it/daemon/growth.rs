//! Lists that are appended to, and directories of which one file changes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use bloomgate::catalog::Catalog;
use bloomgate::index::{Draft, IndexError, Layered, Record, Table};
use fastrand::Rng;
use indicatif::ProgressBar;

use crate::support::{Site, assert_says, wait_until};

fn users(name: &str, count: usize) -> String {
    (0..count).map(|number| format!("{name}{number:06}@example.com\n")).collect()
}

/// Large enough that an append is taken on trust, and yet quick to compile.
fn large() -> String {
    users("user", 100) + &format!("#{}\n", "x".repeat(9000)).repeat(130)
}

fn index_inode(site: &Site) -> u64 {
    site.cached_index().metadata().unwrap().ino()
}

#[test]
fn an_appended_line_is_served_explained_and_kept_without_a_compile() {
    let site = Site::blocking(&large(), "");
    let mut daemon = site.serve(&["policy"]);
    let (inode, mut policy) = (index_inode(&site), daemon.policy());
    site.append("block.txt", "new@example.net\n@@\n");
    wait_until("the line to be in force", || policy.blocks("new@example.net"));
    daemon.log_line("block.txt:232");
    assert_says(&site.run(&["status"]).ok(), &["101"]);
    for is_running in [true, false] {
        assert_says(&site.run(&["explain", "new@example.net"]).stdout, &["block.txt:231"]);
        assert_says(&site.run(&["export"]).ok(), &["new@example.net\n", "user000099@"]);
        if is_running {
            daemon.stop();
        }
    }
    site.append("block.txt", "later@example.net");
    let daemon = site.serve(&["policy"]);
    assert!(["new@example.net", "later@example.net"].iter().all(|it| daemon.policy().blocks(it)));
    assert_eq!(index_inode(&site), inode);
}

#[test]
fn half_a_line_waits_for_its_end_while_its_writer_is_at_work() {
    let daemon = Site::blocking(&large(), "").serve(&["policy"]);
    let (mut file, mut policy) = (daemon.appending("block.txt"), daemon.policy());
    let mut write = |text: &str| std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
    write("whole.test\nexample.co");
    wait_until("the whole line", || policy.blocks("a@whole.test"));
    assert!(!policy.blocks("a@example.co"));
    write(".uk\nlast.test");
    wait_until("the completed line", || policy.blocks("a@example.co.uk"));
    assert!(!policy.blocks("a@example.co") && !policy.blocks("a@last.test"));
    drop(file);
    wait_until("the line that has no end", || policy.blocks("a@last.test"));
}

#[test]
fn an_edit_that_an_append_hides_is_found_by_a_reload_or_within_a_minute() {
    let daemon = Site::blocking(&large(), "").serve(&["policy"]);
    let mut policy = daemon.policy();
    for (name, is_reloaded) in [("anna", true), ("bert", false)] {
        let (file, started) =
            (File::options().write(true).open(daemon.path("block.txt")), Instant::now());
        daemon.append("block.txt", &format!("{name}.test\n"));
        file.unwrap().write_all_at(name.as_bytes(), 0).unwrap();
        daemon.append("block.txt", "more.test\n");
        wait_until("the appended line", || policy.blocks(&format!("a@{name}.test")));
        if is_reloaded {
            daemon.run(&["reload"]).ok();
        }
        while !policy.blocks(&format!("{name}000000@example.com")) {
            assert!(!is_reloaded && started.elapsed() < Duration::from_secs(60));
            thread::sleep(Duration::from_millis(200));
        }
        assert!(!policy.blocks("user000000@example.com"));
    }
}

#[test]
fn a_list_that_never_stands_still_starts_reloads_and_holds_up_no_neighbour() {
    let files = [("lists/growing.txt", &*users("user", 30_000)), ("lists/hand.txt", "old.test\n")];
    let site = Site::new("[[list]]\nsource = 'lists'", &files);
    let is_done = Arc::new(AtomicBool::new(false));
    let (folder, flag) = (site.clone(), is_done.clone());
    let writer = thread::spawn(move || {
        let mut lines = 0;
        while lines < 20_000 && !flag.load(Relaxed) {
            folder.append("lists/growing.txt", &format!("n{lines}@grown.test\n"));
            thread::sleep(Duration::from_millis(10));
            lines += 1;
        }
        lines
    });
    let daemon = site.serve(&["policy"]);
    let (inode, mut policy) = (index_inode(&site), daemon.policy());
    site.run(&["reload"]).ok();
    site.write("lists/hand.txt", "new.test\n");
    wait_until("the edit", || policy.blocks("a@new.test") && !policy.blocks("a@old.test"));
    is_done.store(true, Relaxed);
    let lines = writer.join().unwrap();
    wait_until("the last line", || policy.blocks(&format!("n{}@grown.test", lines - 1)));
    assert!((0..lines).all(|number| policy.blocks(&format!("n{number}@grown.test"))));
    assert_eq!(index_inode(&site), inode);
}

#[test]
fn a_layer_that_has_grown_is_folded_in_while_lines_keep_coming() {
    let daemon = Site::blocking(&large(), "").serve(&["policy"]);
    let mut policy = daemon.policy();
    daemon.append("block.txt", &users("many", 16_000));
    let mut count = 0;
    wait_until("the fold", || {
        daemon.append("block.txt", &format!("n{count}@grown.test\n"));
        count += 1;
        daemon.log().contains("folded")
    });
    wait_until("the last line", || policy.blocks(&format!("n{}@grown.test", count - 1)));
    let stored = Layered::open(&daemon.cached_index()).unwrap();
    assert_eq!(stored.summary().entries, 16_100 + count);
    assert!(stored.base().summary().entries >= 16_100 && !stored.wants_fold());
    assert_eq!(daemon.log().matches("compiled").count(), 1, "{}", daemon.log());
}

/// Each entry with its file and line.
type Places = BTreeMap<String, (String, u64)>;

fn stored_places(table: &Layered) -> Places {
    let mut places = Places::new();
    let keep = |Record { entry, source, line }: Record| {
        let file = table.source_name(source).rsplit('/').next().unwrap().to_owned();
        assert!(places.insert(entry.to_string(), (file, line)).is_none(), "{entry} comes twice");
        Ok::<_, IndexError>(())
    };
    table.for_each(keep).unwrap();
    places
}

#[test]
fn any_sequence_of_appends_edits_folds_and_restarts_leaves_what_a_plain_set_holds() {
    let site = Site::new("[[list]]\nsource = 'lists'", &[("lists/c.txt", &users("user", 9000))]);
    let (random, start) =
        (&mut Rng::with_seed(5), || Catalog::start(site.settings(), &ProgressBar::hidden()));
    let mut files = BTreeMap::from([("c.txt".to_owned(), users("user", 9000))]);
    let (mut catalog, mut compiles) = (start().unwrap(), 0);
    for step in 0..60 {
        let name = format!("{}.txt", random.choice(["a", "b", "d", "e"]).unwrap());
        // Most of them stand in the large file too.
        let line = format!("user{:06}@example.com\n", 8990 + random.u32(..15));
        let (path, inode) = (format!("lists/{name}"), index_inode(&site));
        match (random.u8(..8), files.get_mut(&name)) {
            (0, Some(_)) => {
                files.remove(&name);
                fs::remove_file(site.path(&path)).unwrap();
            }
            (1 | 2, Some(text)) => {
                *text = line
                    + text.split_once('\n').filter(|_| random.bool()).map_or(&**text, |it| it.1);
                site.write(&path, text);
            }
            (3, _) => {
                *files.get_mut("c.txt").unwrap() += &line;
                site.append("lists/c.txt", &line);
            }
            (_, Some(text)) => {
                *text += &line;
                site.append(&path, &line);
            }
            (_, None) => site.write(&path, files.entry(name).or_insert(line)),
        }
        match random.u8(..4) {
            0 => catalog = start().unwrap(),
            _ => catalog.reload(site.settings()).unwrap(),
        }
        compiles += u32::from(index_inode(&site) != inode);
        if step % 20 == 10 {
            let (path, draft) =
                (site.cached_index(), Draft::replacing(&site.cached_index()).unwrap());
            Layered::open(&path).unwrap().fold(&draft, Default::default()).unwrap();
            draft.commit().unwrap();
            catalog = start().unwrap();
        }

        let mut expected = Places::new();
        for (file, text) in &files {
            for (line, entry) in (1..).zip(text.lines()) {
                expected.entry(entry.into()).or_insert((file.clone(), line));
            }
        }
        let stored = Layered::open(&site.cached_index()).unwrap();
        assert!(stored_places(&stored) == expected, "step {step}");
        assert_eq!(catalog.status().lists[0].entries, expected.len() as u64, "step {step}");
    }
    assert_eq!(compiles, 0);
}
