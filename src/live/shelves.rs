//! A map from slots to bytes, of which a changed copy shares all that did not change.

use std::sync::Arc;

const FAN_OUT: usize = 256;
/// A slot, big-endian, and the length of the bytes that follow.
const HEAD_BYTES: usize = 10;

/// Items back to back.
#[derive(Clone, Default)]
pub struct Items(Vec<u8>);

/// Sorted items back to back.
pub type Bucket = Arc<[u8]>;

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

pub fn items(mut bytes: &[u8]) -> impl Iterator<Item = Item<'_>> {
    std::iter::from_fn(move || {
        let [.., high, low] = *bytes.first_chunk::<HEAD_BYTES>()?;
        bytes.split_off(..HEAD_BYTES + usize::from(u16::from_be_bytes([high, low]))).map(Item)
    })
}

impl Items {
    /// # Panics
    /// If there are 64 KiB or more.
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

    /// Equal items stand together, each with its count.
    fn sorted(&self) -> Vec<(Item<'_>, isize)> {
        let taken = self.taken.iter().map(|item| (item, -1));
        let mut all: Vec<_> = self.put.iter().map(|item| (item, 1)).chain(taken).collect();
        all.sort_unstable();
        all
    }

    pub fn applied_to(&self, bucket: &Bucket) -> Bucket {
        refilled(bucket, &self.sorted())
    }
}

fn refilled(bucket: &Bucket, changes: &[(Item, isize)]) -> Bucket {
    let mut all: Vec<_> = items(bucket).map(|item| (item, 1)).collect();
    all.extend(changes);
    all.sort();
    let remains = |same: &&[(Item, isize)]| same.iter().map(|(_, count)| count).sum::<isize>() > 0;
    let kept = all.chunk_by(|one, other| one.0 == other.0).filter(remains);
    kept.map(|same| same[0].0.0).collect::<Vec<_>>().concat().into()
}

/// Two levels of [`FAN_OUT`], by the first two bytes of the slot.
#[derive(Clone)]
pub struct Shelves(Vec<Arc<Vec<Bucket>>>);

fn place(slot: u64) -> (usize, usize) {
    let [shelf, bucket, ..] = slot.to_be_bytes();
    (shelf.into(), bucket.into())
}

impl Shelves {
    pub fn new() -> Self {
        let empty = Arc::new(vec![Bucket::default(); FAN_OUT]);
        Self(vec![empty; FAN_OUT])
    }

    pub fn get(&self, slot: u64) -> impl Iterator<Item = Item<'_>> {
        let (shelf, bucket) = place(slot);
        items(&self.0[shelf][bucket]).filter(move |item| item.slot() == slot)
    }

    pub fn iter(&self) -> impl Iterator<Item = Item<'_>> {
        self.0.iter().flat_map(|shelf| shelf.iter()).flat_map(|bucket| items(bucket))
    }

    /// Tells by how much the number of items has changed.
    pub fn apply(&mut self, delta: &Delta) -> isize {
        let mut growth = 0;
        let changes = delta.sorted();
        for changes in changes.chunk_by(|one, other| place(one.0.slot()) == place(other.0.slot())) {
            let (shelf, bucket) = place(changes[0].0.slot());
            let bucket = &mut Arc::make_mut(&mut self.0[shelf])[bucket];
            growth -= items(bucket).count() as isize;
            *bucket = refilled(bucket, changes);
            growth += items(bucket).count() as isize;
        }
        growth
    }
}
