//! Finds the filters that match a topic, at a cost that doesn't grow with those that don't.

use foldhash::HashMap;
use slab::Slab;
use smallvec::SmallVec;

/// A tree of filters, one level to a node. Each filter holds a value for each of its keys.
///
/// Nodes sit in a slab and walks use a list, so a deep filter cannot overflow the stack. They are
/// boxed, because a slab never shrinks.
#[derive(Debug)]
pub struct Tree<K, V> {
    nodes: Slab<Box<Node<K, V>>>,
    bytes: usize,
}

#[derive(Debug)]
struct Node<K, V> {
    named: HashMap<Box<[u8]>, usize>,
    plus: Option<usize>,
    hash: Option<usize>,
    /// Sorted by key.
    values: Vec<(K, V)>,
}

const ROOT: usize = 0;

impl<K: Ord, V> Tree<K, V> {
    /// A node, and its parent's table of names.
    const NODE_COST: usize = size_of::<Node<K, V>>() + 160;
    const VALUE_COST: usize = 2 * size_of::<(K, V)>();

    /// The most memory that `filter` can add.
    pub fn cost(filter: &str) -> usize {
        filter.len() + Self::NODE_COST * levels(filter).count() + Self::VALUE_COST
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn insert(&mut self, filter: &str, key: K, value: V) {
        let mut at = ROOT;
        for level in levels(filter) {
            at = self.nodes[at].child(level).unwrap_or_else(|| {
                let child = self.nodes.insert(Box::default());
                self.nodes[at].set_child(level, Some(child));
                self.bytes += Self::NODE_COST + level.len();
                child
            });
        }
        let values = &mut self.nodes[at].values;
        match values.binary_search_by(|(other, _)| other.cmp(&key)) {
            Ok(index) => values[index].1 = value,
            Err(index) => {
                // Most filters have one subscriber, and a Vec would start with room for four.
                values.reserve_exact(usize::from(values.is_empty()));
                values.insert(index, (key, value));
                self.bytes += Self::VALUE_COST;
            }
        }
    }

    pub fn remove(&mut self, filter: &str, key: &K) {
        let mut path = Vec::new();
        let mut at = ROOT;
        for level in levels(filter) {
            let Some(child) = self.nodes[at].child(level) else { return };
            path.push((at, level));
            at = child;
        }
        let values = &mut self.nodes[at].values;
        if let Ok(index) = values.binary_search_by(|(other, _)| other.cmp(key)) {
            values.remove(index);
            values.shrink_to(if values.len() < values.capacity() / 4 { 0 } else { usize::MAX });
            self.bytes -= Self::VALUE_COST;
        }
        while let Some((parent, level)) = path.pop().filter(|_| self.nodes[at].is_empty()) {
            self.nodes.remove(at);
            self.bytes -= Self::NODE_COST + level.len();
            self.nodes[parent].set_child(level, None);
            at = parent;
        }
    }

    /// Calls `found` with the value that `key` has for each filter that matches `topic`.
    pub fn visit_key(&self, topic: &str, key: &K, mut found: impl FnMut(&V)) {
        self.visit(topic, |values| {
            if let Ok(index) = values.binary_search_by(|(other, _)| other.cmp(key)) {
                found(&values[index].1);
            }
        });
    }

    /// Calls `found` with the keys and values of each filter that matches `topic`. Returns how many
    /// of its first bytes decided that, where its end counts as one more.
    #[inline]
    pub fn visit<'a>(&'a self, topic: &str, mut found: impl FnMut(&'a [(K, V)])) -> usize {
        let (topic, mut decisive) = (topic.as_bytes(), 1);
        // The nodes still to visit, each with where its level starts in the topic.
        let mut to_visit = SmallVec::<[(usize, usize); 8]>::new();
        let mut next = Some((ROOT, 0));
        while let Some((at, start)) = next.take().or_else(|| to_visit.pop()) {
            let node = &self.nodes[at];
            // [MQTT-4.7.2-1]: a leading wildcard does not match a `$` topic.
            let wild = at != ROOT || topic.first() != Some(&b'$');
            if let Some(hash) = node.hash.filter(|_| wild) {
                found(&self.nodes[hash].values);
            }
            let Some(rest) = topic.get(start..) else {
                if !node.values.is_empty() {
                    found(&node.values);
                }
                continue;
            };
            if node.named.is_empty() && node.plus.is_none() {
                continue;
            }
            let len = rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
            let after = start + len + 1;
            decisive = decisive.max(after);
            next = node.named.get(&rest[..len]).map(|&child| (child, after));
            if let Some(plus) = node.plus.filter(|_| wild) {
                to_visit.push((plus, after));
            }
        }
        decisive
    }
}

impl<K, V> Default for Tree<K, V> {
    fn default() -> Self {
        Self { nodes: Slab::from_iter([(ROOT, Box::default())]), bytes: 0 }
    }
}

impl<K, V> Node<K, V> {
    fn child(&self, level: &[u8]) -> Option<usize> {
        match level {
            b"+" => self.plus,
            b"#" => self.hash,
            name => self.named.get(name).copied(),
        }
    }

    fn set_child(&mut self, level: &[u8], child: Option<usize>) {
        match (level, child) {
            (b"+", _) => self.plus = child,
            (b"#", _) => self.hash = child,
            (name, Some(child)) => drop(self.named.insert(name.into(), child)),
            (name, None) => drop(self.named.remove(name)),
        }
    }

    fn is_empty(&self) -> bool {
        self.values.is_empty() && self.named.is_empty() && self.plus.or(self.hash).is_none()
    }
}

impl<K, V> Default for Node<K, V> {
    fn default() -> Self {
        Self { named: HashMap::default(), plus: None, hash: None, values: Vec::new() }
    }
}

fn levels(filter: &str) -> impl Iterator<Item = &[u8]> {
    filter.split('/').map(str::as_bytes)
}
