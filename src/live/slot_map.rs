//! A map from slots to byte strings. A changed copy shares all buckets that did not change.

use std::sync::Arc;

const FAN_OUT: usize = 256;
/// The size of an item's head: its slot, big-endian, and the length of the bytes that follow.
const HEAD_BYTES: usize = 10;

/// Encoded items, concatenated in any order.
#[derive(Clone, Default)]
pub struct Items(Vec<u8>);

/// Encoded items, concatenated in sorted order.
pub type Bucket = Arc<[u8]>;

/// One encoded item: its head, and then its bytes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item<'a>(&'a [u8]);

impl<'a> Item<'a> {
    pub fn slot(self) -> u64 {
        u64::from_be_bytes(*self.0.first_chunk().expect("an item starts with its slot"))
    }

    pub fn bytes(self) -> &'a [u8] {
        &self.0[HEAD_BYTES..]
    }
}

/// Splits concatenated items.
pub fn items(mut bytes: &[u8]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || {
        let [.., high, low] = *bytes.first_chunk::<HEAD_BYTES>()?;
        bytes.split_off(..HEAD_BYTES + usize::from(u16::from_be_bytes([high, low]))).map(Item)
    })
}

impl Items {
    /// Appends an item.
    ///
    /// # Panics
    /// If `bytes` has 64 KiB or more.
    pub fn push(&mut self, slot: u64, bytes: &[u8]) {
        self.0.extend(slot.to_be_bytes());
        self.0.extend(u16::try_from(bytes.len()).expect("a short item").to_be_bytes());
        self.0.extend(bytes);
    }

    pub fn iter(&self) -> impl Iterator<Item = Item<'_>> {
        items(&self.0)
    }
}

/// Items to put in, and items to take out if they are there.
#[derive(Default)]
pub struct Delta {
    pub put: Items,
    pub taken: Items,
}

impl Delta {
    pub fn is_empty(&self) -> bool {
        self.put.0.is_empty() && self.taken.0.is_empty()
    }

    /// All items in order, each with 1 if it is put in and -1 if it is taken out.
    fn sorted(&self) -> Vec<(Item<'_>, isize)> {
        let taken = self.taken.iter().map(|item| (item, -1));
        let mut all: Vec<_> = self.put.iter().map(|item| (item, 1)).chain(taken).collect();
        all.sort_unstable();
        all
    }

    pub fn applied_to(&self, bucket: &Bucket, on_change: OnChange) -> Bucket {
        merged(bucket, &self.sorted(), on_change)
    }
}

/// A callback for each item that is added, with 1, or removed, with -1.
pub type OnChange<'a> = &'a mut dyn FnMut(Item, isize);

/// Merges sorted changes into a copy of the bucket.
fn merged(bucket: &Bucket, changes: &[(Item, isize)], on_change: OnChange) -> Bucket {
    let (mut old, mut kept) = (items(bucket).peekable(), Vec::new());
    for same in changes.chunk_by(|one, other| one.0 == other.0) {
        let item = same[0].0;
        while let Some(before) = old.next_if(|other| *other < item) {
            kept.extend_from_slice(before.0);
        }
        let was_there = isize::from(old.next_if_eq(&item).is_some());
        let is_there =
            isize::from(was_there + same.iter().map(|(_, count)| count).sum::<isize>() > 0);
        if is_there != was_there {
            on_change(item, is_there - was_there);
        }
        kept.extend_from_slice(if is_there > 0 { item.0 } else { &[] });
    }
    old.for_each(|after| kept.extend_from_slice(after.0));
    kept.into()
}

/// A tree of two levels of [`FAN_OUT`], indexed by the first two bytes of the slot.
#[derive(Clone)]
pub struct SlotMap(Vec<Arc<Vec<Bucket>>>);

fn place(slot: u64) -> (usize, usize) {
    let [page, bucket, ..] = slot.to_be_bytes();
    (page.into(), bucket.into())
}

impl SlotMap {
    pub fn new() -> Self {
        let empty = Arc::new(vec![Bucket::default(); FAN_OUT]);
        Self(vec![empty; FAN_OUT])
    }

    pub fn get(&self, slot: u64) -> impl Iterator<Item = Item<'_>> {
        let (page, bucket) = place(slot);
        items(&self.0[page][bucket]).filter(move |item| item.slot() == slot)
    }

    pub fn iter(&self) -> impl Iterator<Item = Item<'_>> {
        self.0.iter().flat_map(|page| page.iter()).flat_map(|bucket| items(bucket))
    }

    pub fn apply(&mut self, delta: &Delta, on_change: OnChange) {
        let changes = delta.sorted();
        for changes in changes.chunk_by(|one, other| place(one.0.slot()) == place(other.0.slot())) {
            let (page, bucket) = place(changes[0].0.slot());
            let bucket = &mut Arc::make_mut(&mut self.0[page])[bucket];
            *bucket = merged(bucket, changes, on_change);
        }
    }
}
