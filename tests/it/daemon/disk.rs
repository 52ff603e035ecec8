use std::fs::File;

use rustix::fs::{Advice, fadvise};

use super::CLEAN;
use crate::http::Api;
use crate::support::milter::Mail;
use crate::support::{Daemon, Site, wait_until};

fn with_large_list(settings: &str) -> (Daemon, File) {
    let lines: String = (0..30_000).map(|number| format!("u{number}@spam.test\n")).collect();
    let daemon = Site::blocking(&lines, settings).serve(&["milter", "policy", "http"]);
    let files = walkdir::WalkDir::new(daemon.path("state/cache")).into_iter().flatten();
    let index = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
    (daemon, File::options().write(true).open(index.path()).unwrap())
}

#[test]
fn hits_are_found_with_a_cold_page_cache() {
    let (daemon, index) = with_large_list("");
    let (mut milter, mut policy) = (daemon.milter(), daemon.policy());
    // Only clean pages can be dropped.
    index.sync_all().unwrap();
    for number in 0..20 {
        fadvise(&index, 0, None, Advice::DontNeed).unwrap();
        assert!(policy.blocks(&format!("u{number}@spam.test")));
        let headers = &[("From", &*format!("u1{number}@spam.test"))];
        assert!(milter.send(Mail { headers, ..Mail::from(CLEAN) }).is_rejected());
    }
    let metrics = Api::admin(&daemon).get("/metrics").text;
    let waits = metrics.lines().find_map(|it| it.strip_prefix("bloomgate_disk_reads_total "));
    assert_ne!(waits.unwrap(), "0", "no look-up has waited for the disk");
}

#[test]
fn a_failed_read_defers_until_the_index_is_rebuilt() {
    let (daemon, index) = with_large_list("");
    let mut milter = daemon.milter();
    let mail = Mail { headers: &[("From", "u7@spam.test")], ..Mail::from(CLEAN) };
    index.set_len(0).unwrap();
    assert!(milter.send(mail).verdict.starts_with("451 4.3.0"));
    assert_eq!(milter.send(Mail::from(CLEAN)).verdict, "accept");
    daemon.log_line("mail deferred: ");
    wait_until("the rebuild", || milter.send(mail).is_rejected());

    let (daemon, index) = with_large_list("on_error = 'accept'");
    index.set_len(0).unwrap();
    assert!(!daemon.policy().blocks("u7@spam.test"));
    daemon.log_line("mail let through: ");
}
