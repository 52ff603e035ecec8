//! Many lists at once.

use super::*;
use crate::support::wait_until;

#[test]
fn lists_that_are_edited_together_all_come_into_force() {
    let lists: String = (0..300).map(|n| format!("[[list]]\nsource = 'lists/{n}'\n")).collect();
    let site = Site::new(&lists, &[]);
    let write_all = |first: u32| {
        (0..300).for_each(|n| site.write(&format!("lists/{n}"), senders(first + n..first + n + 1)));
    };
    write_all(0);
    let daemon = site.serve(&["policy"]);
    write_all(1000);
    let mut policy = daemon.policy();
    for n in 0..300 {
        wait_until("each edit", || policy.blocks(&format!("a{}@spam.test", 1000 + n)));
        assert!(!policy.blocks(&format!("a{n}@spam.test")));
    }
}
