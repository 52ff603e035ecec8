//! What `bloomgate publish` writes.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use super::delta::stored_entries;
use super::publisher::Publisher;
use super::*;
use crate::support::{assert_says, wait_until};

#[test]
fn a_change_is_written_as_a_change_and_an_unchanged_source_writes_nothing() {
    let publisher = Publisher::new();
    let first = publisher.publish(&domains(0..1000));
    let stamps = || {
        let names = publisher.files().into_iter().chain([String::new()]);
        let stamp = |name: String| publisher.file(&name).metadata().unwrap();
        names.map(stamp).map(|it| (it.ino(), it.ctime(), it.ctime_nsec())).collect::<Vec<_>>()
    };
    let before = stamps();
    publisher.publish(&domains(0..1000));
    assert_eq!(stamps(), before);
    assert_eq!(publisher.publish(&format!("# the same entries\n{}", domains(0..1000))), first);
    assert_eq!(publisher.files().len(), 2);

    let second = publisher.publish(&domains(5..1007));
    assert_eq!((&second.base, second.entries), (&first.base, 1002));
    let [step] = &second.changes[..] else { panic!("{second:?}") };
    assert_eq!((step.from, step.to, step.changed), (first.serial, second.serial, 12));
    assert!(step.file.size < 600, "{step:?}");
}

#[test]
fn skipped_lines_are_reported_and_not_published() {
    let (publisher, bad) = (Publisher::new(), "not@@one says the boss\n");
    let first = domains(0..1000) + bad;
    for list in [first.clone(), first + "new.test\n" + bad, domains(5..1000) + bad] {
        publisher.site.write("list.txt", list);
        assert_says(&publisher.run("list.txt -o www").stderr, &["skipped", "not@@one"]);
    }
    assert_eq!(publisher.manifest().changes.len(), 2);
    for name in publisher.files() {
        let bytes = fs::read(publisher.file(&name)).unwrap();
        let bytes = zstd::decode_all(&bytes[..]).unwrap_or(bytes);
        assert!(!String::from_utf8_lossy(&bytes).contains("not@@one"), "{name}");
    }
}

#[test]
fn an_entry_of_a_delta_feed_is_cited_without_the_line_that_it_once_had() {
    let publisher = Publisher::of("first.test\nsecond.test\n");
    publisher.publish("second.test\nthird.test\n");
    let cited = publisher.node("").run(&["explain", "a@second.test"]).stdout;
    assert!(cited.contains("list.txt") && !cited.contains("list.txt:"), "{cited}");
}

#[test]
fn old_files_stay_for_a_while_and_strangers_for_ever() {
    let publisher = Publisher::new();
    let first = publisher.publish(&domains(0..10));
    publisher.site.write("www/notes.index", "mine");
    let second = publisher.publish(&domains(100..11_000));
    assert!(second.base != first.base && second.changes.is_empty());
    assert!(publisher.files().contains(&first.base.file.name));

    publisher.run("list.txt -o www --keep 0s").ok();
    let wanted = ["feed.json", "notes.index", &second.base.file.name];
    assert_eq!(publisher.files(), wanted.map(String::from).into());
}

#[test]
fn publishers_of_one_folder_take_turns() {
    let publisher = Publisher::of(&domains(0..100));
    std::thread::scope(|scope| {
        for first in 1..=4 {
            let (publisher, name) = (&publisher, format!("{first}.txt"));
            publisher.site.write(&name, domains(first..100));
            scope.spawn(move || publisher.run(&format!("{name} -o www")).ok());
        }
    });
    let manifest = publisher.manifest();
    assert_eq!(manifest.steps_from(manifest.base.serial).unwrap().len(), 4);
    assert_eq!(status(&publisher.node("")).entries, manifest.entries);
}

#[test]
fn a_folder_that_has_lost_a_file_is_mended() {
    let publisher = Publisher::of(&domains(0..100));
    for round in 1..=3 {
        let manifest = publisher.publish(&domains(round..100));
        let [base, change] =
            [0, 1].map(|it| publisher.file(&manifest.files().nth(it).unwrap().name));
        match round {
            1 => fs::remove_file(change).unwrap(),
            2 => fs::write(change, "damaged").unwrap(),
            _ => fs::write(base, compiled("planted.example")).unwrap(),
        }
        let mended = publisher.publish(&domains(round..100));
        assert!(mended.base != manifest.base && mended.serial > manifest.serial);
        assert_eq!(status(&publisher.node("")).entries, 100 - u64::from(round));
    }
}

#[test]
fn a_failed_publish_says_why_and_leaves_the_feed_alone() {
    let publisher = Publisher::of(&domains(0..10));
    let before = (publisher.manifest(), publisher.files());
    publisher.site.write("page.txt", "<!DOCTYPE html>\n<p>\n");
    publisher.site.write("app/feed.json", r#"{"items": []}"#);
    for (words, cause) in [
        ("missing.txt -o www", "missing.txt"),
        ("page.txt -o www", "HTML"),
        ("www -o www", "choose another folder"),
        ("list.txt -o list.txt", "cannot write in list.txt"),
        ("list.txt -o app", "is not what `bloomgate publish` writes"),
        ("list.txt -o www --key list.txt", "minisign -G"),
        ("list.txt -o www --name a/b", "letters, digits"),
    ] {
        publisher.run(words).fails(&[cause]);
    }
    assert_eq!((publisher.manifest(), publisher.files()), before);
}

#[test]
fn an_emptied_source_is_published_only_on_purpose_and_a_halved_list_with_a_warning() {
    let publisher = Publisher::new();
    let site = &publisher.site;
    site.write("list.txt", domains(0..100));
    site.write("dump.txt", domains(100..110));
    site.write("notes.txt", "# none yet\n");
    site.write("mounted/1.txt", domains(110..120));
    let publish =
        |flag| publisher.run(&format!("list.txt dump.txt notes.txt mounted/ -o www {flag}"));
    let is_held = |name: &str, entries| {
        let before = (publisher.manifest(), publisher.files());
        publish("").fails(&[&format!("{name} is now empty"), "--accept-shrink"]);
        assert_eq!((publisher.manifest(), publisher.files()), before);
        publish("--accept-shrink").ok();
        publish("").ok();
        assert_eq!(publisher.manifest().entries, entries);
    };
    publish("").ok();
    site.write("notes.txt", "");
    publish("").ok();
    site.write("notes.txt", "# none yet\n");
    site.write("dump.txt", "");
    is_held("dump.txt", 110);
    fs::remove_file(site.path("mounted/1.txt")).unwrap();
    is_held("mounted/", 100);

    site.write("list.txt", domains(0..3));
    assert!(publish("").stderr.contains("shrank from 100 to 3 entries"));
    assert_eq!(publisher.manifest().entries, 3);
}

#[test]
fn a_pipe_can_be_published() {
    let publisher = Publisher::new();
    for entries in [10, 12, 11_000] {
        crate::support::run(&mut publisher.command("/dev/stdin -o www"), domains(0..entries)).ok();
        assert_eq!(publisher.manifest().entries, u64::from(entries));
    }
}

/// What a node holds after each step is what the sources would compile to.
#[test]
fn appends_and_the_files_of_a_directory_cost_only_their_own_entries() {
    let publisher = Publisher::new();
    let site = &publisher.site;
    let publish = || {
        publisher.run("lists -o www").ok();
        publisher.manifest().changes.last().map(|step| step.changed)
    };
    let append = |name, lines: &str| site.write(name, site.read(name) + lines);
    site.write("lists/1.txt", domains(0..100));
    site.write("lists/2.txt", domains(100..200) + "rival.example DEFER\n");
    publish();
    let node = publisher.node("trusted = true");

    append("lists/1.txt", "new.example\nspam7.example\nhalf.exam");
    assert_eq!(publish(), Some(2));
    append("lists/1.txt", "ple\n");
    assert_eq!(publish(), Some(2));
    site.write("lists/3.txt", domains(200..203));
    assert_eq!(publish(), Some(3));
    fs::remove_file(site.path("lists/1.txt")).unwrap();
    assert_eq!(publish(), Some(102));
    // The rival moves up, so that the appended line gets a lower number than it was published with.
    site.write("lists/2.txt", domains(110..200) + "rival.example DEFER\n");
    assert_eq!(publish(), Some(10));
    append("lists/2.txt", "rival.example REJECT\n");
    append("lists/3.txt", &domains(203..300));
    publish();

    refetch(&node);
    wait_until("the last change", || node.policy().blocks("a@spam299.example"));
    let local = Site::new(&format!("[[list]]\nsource = '{}'", site.path("lists").display()), &[]);
    assert_eq!(stored_entries(&node), stored_entries(&local));
    assert_eq!(
        node.policy().sender("a@rival.example")[..3],
        local.serve(&["policy"]).policy().sender("a@rival.example")[..3]
    );
    assert_eq!(publisher.fetches(".index"), 1);
}

#[test]
fn a_file_that_keeps_growing_is_published_in_whole_lines() {
    let publisher = Publisher::of(&domains(0..100));
    let mut file = fs::File::options().append(true).open(publisher.site.path("list.txt")).unwrap();
    let (is_done, waiting) = std::sync::mpsc::channel::<()>();
    file.write_all(b"spam100.ex").unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            for number in 101.. {
                file.write_all(format!("ample\nspam{number}.ex").as_bytes()).unwrap();
                if waiting.recv_timeout(Duration::from_millis(1)) != Err(RecvTimeoutError::Timeout)
                {
                    break;
                }
            }
        });
        wait_until("new lines", || {
            publisher.run("list.txt -o www").ok();
            publisher.manifest().changes.len() >= 2
        });
        drop(is_done);
    });
    assert!(stored_entries(&publisher.node("")).iter().all(|entry| entry.ends_with(".example")));
}

#[test]
fn a_node_that_is_a_little_behind_a_new_base_still_finds_its_changes() {
    let publisher = Publisher::new();
    let first = publisher.publish(&domains(0..10));
    let mut manifests = (11..).map(|entries| publisher.publish(&domains(0..entries)));
    let rebased = manifests.find(|manifest| manifest.base != first.base).unwrap();
    assert_eq!(rebased.steps_from(first.serial).unwrap().len(), 101);
    assert_eq!(status(&publisher.node("")).entries, 111);
}
