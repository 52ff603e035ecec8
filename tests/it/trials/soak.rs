//! Questions without pause, beside reloads, feed updates and live edits.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Edition, is_long, rounds};
use crate::feeds::server::{Server, ok};
use crate::feeds::{feed_section, site_with};
use crate::support::milter::{Mail, Milter, POSTFIX};
use crate::support::{connect, wait_until};

const IN_FEED: &str = "always@fed.example";
const IN_LIVE: &str = "always@live.example";

/// Returns the number of questions.
fn ask_until(is_over: &AtomicBool, mut blocks: impl FnMut(&str) -> bool) -> u64 {
    let mut asked = 0;
    while !is_over.load(Relaxed) {
        for sender in [Edition::CONSTANT, IN_FEED, IN_LIVE] {
            assert!(blocks(sender), "{sender} got through");
        }
        assert!((asked..asked + 97).all(|number| !blocks(&format!("clean{number}@fine.example"))));
        asked += 100;
        std::thread::sleep(Duration::from_millis(50));
    }
    asked
}

struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn no_answer_is_wrong_and_nothing_grows_while_everything_changes() {
    let feed =
        |round: u64| ok(Edition(1_000_000 + round).text().replace(Edition::CONSTANT, IN_FEED));
    let server = Server::new(feed(0));
    let local = "[[list]]\nsource = 'block.txt'\n";
    let site =
        site_with(&format!("watch = false\n{local}{}", feed_section(&server.url("/list.txt"), "")));
    site.write("block.txt", Edition(0).text());
    let mut command =
        site.command(&["serve", "--policy=inet:127.0.0.1:0", "--milter=inet:127.0.0.1:0"]);
    command.env_clear();
    let daemon = site.spawn(command).ready();
    daemon.log_line("list feed: fetched");
    site.run(&["add", IN_LIVE]).ok();

    let (is_over, started, mut samples) = (AtomicBool::new(false), Instant::now(), Vec::new());
    let [mut policy, mut asker] = [daemon.policy(), daemon.policy()];
    let milter_socket = daemon.socket("milter");
    let by_milter = |sender: &str| {
        let mut milter = Milter::new(connect(&milter_socket), POSTFIX);
        milter.send(Mail::from(&format!("<{sender}>"))).is_rejected()
    };
    let asked: u64 = std::thread::scope(|scope| {
        let askers = [
            scope.spawn(|| ask_until(&is_over, |sender| asker.blocks(sender))),
            scope.spawn(|| ask_until(&is_over, by_milter)),
        ];
        let ending = SetOnDrop(&is_over);
        while samples.len() < 8 || started.elapsed().as_secs() < rounds(2, 1800) {
            let round = samples.len() as u64 + 1;
            site.write("block.txt", Edition(round).text());
            server.answer(feed(round));
            site.run(&["reload"]).ok();
            assert_eq!(Edition(round - 1).or_next(&mut policy), Edition(round));
            wait_until("the feed's update", || {
                policy.blocks(&Edition(1_000_000 + round).sender(0))
            });
            let entry = format!("live{round}@live.example");
            for (command, is_blocked) in [("add", true), ("remove", false)] {
                site.run(&[command, &entry]).ok();
                assert_eq!(policy.blocks(&entry), is_blocked);
            }
            samples.push([daemon.kilobytes("VmRSS"), daemon.descriptors()]);
            std::thread::sleep(Duration::from_millis(rounds(0, 500)));
        }
        drop(ending);
        askers.map(|asker| asker.join().unwrap()).iter().sum()
    });

    let quarter = samples.len() / 4;
    let median = |from: usize, what: usize| {
        let mut values: Vec<_> =
            samples[from..][..quarter].iter().map(|sample| sample[what]).collect();
        values.sort_unstable();
        values[quarter / 2]
    };
    let [memory, descriptors] =
        [0, 1].map(|what| [quarter, samples.len() - quarter].map(|from| median(from, what)));
    println!(
        "soak: {asked} questions, {} rounds; second and last quarter: {memory:?} kB, {descriptors:?} descriptors",
        samples.len()
    );
    assert!(descriptors[1] <= descriptors[0] + 5);
    assert!(memory[1] < memory[0] * if is_long() { 110 } else { 150 } / 100);
}
