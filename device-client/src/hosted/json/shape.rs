//! A schema, checked and laid out so that any member is found in one step.

use motemq_wire::schema::{self as tag, MAX_DEPTH, MAX_LEN};
use serde::Deserialize;
use smallvec::{SmallVec, smallvec};

/// A schema's types. The root is first, and the members of each lie side by side.
pub struct Shape<'a> {
    /// Most schemas fit inline, which saves an allocation.
    nodes: SmallVec<[Node<'a>; 24]>,
    unread: &'a [u8],
}

/// One type.
#[derive(Clone, Copy, Default)]
pub struct Node<'a> {
    pub tag: u8,
    /// Its name in the struct or enum around it.
    pub name: &'a str,
    /// An array's length.
    pub repeats: u32,
    /// Whether each of its values can name a member of a JSON object.
    pub is_key: bool,
    first_member: u16,
    members: u16,
}

impl<'a> Shape<'a> {
    pub fn parse(schema: &'a [u8]) -> Option<Self> {
        if schema.len() > MAX_LEN {
            return None;
        }
        let mut shape = Self { nodes: smallvec![Node::default()], unread: schema };
        shape.nodes[0] = shape.node("", 1)?;
        shape.unread.is_empty().then_some(shape)
    }

    pub fn root(&self) -> &Node<'a> {
        &self.nodes[0]
    }

    pub fn members(&self, node: &Node<'_>) -> &[Node<'a>] {
        &self.nodes[node.first_member.into()..][..node.members.into()]
    }

    fn node(&mut self, name: &'a str, depth: usize) -> Option<Node<'a>> {
        let tag = self.take().filter(|_| depth <= MAX_DEPTH)?;
        let repeats = if tag == tag::ARRAY { self.take()? } else { 0 };
        let members: u16 = match tag {
            tag::UNIT..=tag::TEXT => 0,
            tag::OPTION | tag::LIST | tag::ARRAY => 1,
            tag::MAP => 2,
            tag::TUPLE | tag::STRUCT | tag::ENUM => self.take()?,
            _ => return None,
        };
        // Each type takes a byte at least, so a count cannot claim more than this.
        let slots = self.nodes.len()..self.nodes.len() + usize::from(members);
        if usize::from(members) > self.unread.len() || slots.end > MAX_LEN {
            return None;
        }
        self.nodes.resize(slots.end, Node::default());
        for slot in slots.clone() {
            let name = if matches!(tag, tag::STRUCT | tag::ENUM) { self.take()? } else { "" };
            self.nodes[slot] = self.node(name, depth + 1)?;
        }
        let is_key = match tag {
            tag::BOOL..=tag::I128 | tag::TEXT => true,
            tag::ENUM => self.nodes[slots.clone()].iter().all(|variant| variant.tag == tag::UNIT),
            _ => false,
        };
        Some(Node { tag, name, repeats, is_key, first_member: slots.start as u16, members })
    }

    fn take<T: Deserialize<'a>>(&mut self) -> Option<T> {
        let value;
        (value, self.unread) = postcard::take_from_bytes(self.unread).ok()?;
        Some(value)
    }
}
