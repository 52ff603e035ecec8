//! What `bloomgate publish` writes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::publisher::Publisher;
use super::*;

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
fn a_pipe_can_be_published() {
    let publisher = Publisher::new();
    for entries in [10, 12, 11_000] {
        crate::support::run(&mut publisher.command("/dev/stdin -o www"), domains(0..entries)).ok();
        assert_eq!(publisher.manifest().entries, u64::from(entries));
    }
}
