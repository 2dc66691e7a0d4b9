//! Describes how the types of blocks lie in memory, so that stored contents can be read by field.

use std::collections::VecDeque;

use gimli::constants as dw;
use heapsight_format::{Layout, LayoutId, LayoutKind as Kind, Part, SiteId, Snapshot, TypeId};
use rustc_hash::FxHashMap;

use super::rules;
use super::types::{Catalogs, Member, Shape, Ty, Types};
use crate::Program;
use crate::dwarf::{Die, Value};

/// Returns the layouts, and by type that of its blocks, if the debug info has one.
pub fn describe_layouts(
    program: &Program,
    snapshot: &Snapshot,
) -> (Vec<Layout>, Vec<Option<LayoutId>>) {
    let Snapshot { profile, blocks, .. } = snapshot;
    let mut sites = vec![None::<SiteId>; profile.types.len()];
    blocks.types.iter().zip(&blocks.sites).for_each(|(ty, &site)| sites[ty.index()] = Some(site));
    let types = Box::leak(Box::default());
    let mut layouts = Layouts {
        catalogs: Catalogs::new(program, types),
        types,
        all: Vec::new(),
        ids: FxHashMap::default(),
    };
    let of_types = (0..).map(TypeId).zip(sites).map(|(type_id, site)| {
        let name = profile.type_name(type_id);
        if matches!(name, "String" | "Box<str>" | "PathBuf" | "OsString") {
            return Some(layouts.add(name.into(), 0, Kind::Text, Vec::new()));
        }
        if matches!(name, "Rc<str>" | "Arc<str>") {
            return Some(layouts.add(name.into(), rules::rc::HEADER, Kind::Text, Vec::new()));
        }
        let (ty, site) = (&profile.types[type_id.index()], &profile.sites[site?.index()]);
        let container = layouts.catalogs.type_at_site(ty, site, &profile.locations)?;
        layouts.of_block(layouts.types.get(container))
    });
    let of_types = of_types.collect();
    (layouts.all, of_types)
}

struct Layouts<'a> {
    catalogs: Catalogs<'a>,
    types: &'static Types,
    all: Vec<Layout>,
    ids: FxHashMap<Die, LayoutId>,
}

impl Layouts<'_> {
    /// The layout of the blocks that a container allocates.
    fn of_block(&mut self, container: Ty) -> Option<LayoutId> {
        let is_box = container.name.starts_with("alloc::boxed::Box<");
        let (kind, element) = match container.base_name() {
            _ if is_box && container.size == 8 => return Some(self.of(container.pointee()?)),
            _ if is_box && container.name.starts_with("alloc::boxed::Box<[") => {
                (Kind::Elements, container.member("data_ptr")?.pointee()?)
            }
            "Rc" | "Arc" => {
                // The counts are in the graph.
                let inner = container.member("ptr")?.pointee()?;
                let value = inner.members.last()?;
                let parts = vec![self.part("", *value)];
                return Some(self.add(container.spelled(), inner.size, Kind::Struct, parts));
            }
            "BTreeMap" | "BTreeSet" => return self.of_node(container),
            "Vec" | "VecDeque" | "BinaryHeap" => (Kind::Elements, container.parameter("T")?),
            "HashMap" | "HashSet" => (Kind::Table, container.find("table")?.ty().parameter("T")?),
            _ => return None,
        };
        let parts = vec![Part { layout: self.of(element), ..Part::default() }];
        Some(self.add(container.spelled(), 0, kind, parts))
    }

    /// An inner node of a B-tree starts with a leaf.
    fn of_node(&mut self, tree: Ty) -> Option<LayoutId> {
        let map = tree.member("map").map_or(tree, |map| map.ty());
        let leaf = map.find("root.node")?.pointee()?;
        let mut parts = vec![self.part("", leaf.member("len")?)];
        for (column, parameter) in [("keys", "K"), ("vals", "V")] {
            let (offset, layout) =
                (leaf.member(column)?.offset, self.of(map.parameter(parameter)?));
            parts.push(Part { offset, layout, ..Part::default() });
        }
        Some(self.add(tree.spelled(), 0, Kind::Node, parts))
    }

    /// This follows no pointer, and so recurses only as deep as values nest.
    fn of(&mut self, ty: Ty) -> LayoutId {
        if let Some(&id) = self.ids.get(&ty.die) {
            return id;
        }
        let (kind, parts) = match ty.shape {
            Shape::Plain => self.plain(ty),
            Shape::Pointer(_) => (Kind::Pointer, Vec::new()),
            Shape::Array { element, .. } => (Kind::Array, vec![self.part("", element)]),
            Shape::Struct => self.structure(ty),
            Shape::Union | Shape::Hollow => (Kind::Opaque, Vec::new()),
            Shape::Enum { tag } => {
                let size = tag.map_or(0, |tag| tag.ty().size);
                let mut parts = vec![self.tag(tag.map_or(0, |tag| tag.offset), size)];
                // Of the variants without a tag, all but the largest cannot exist.
                let room =
                    |v: &&Member| v.ty().members.iter().map(|field| field.ty().size).sum::<u64>();
                let other =
                    ty.members.iter().filter(|variant| variant.tag.is_none()).max_by_key(room);
                for variant in
                    ty.members.iter().filter(|variant| variant.tag.is_some()).chain(other)
                {
                    let fields = self.fields(variant.ty());
                    parts.push(self.variant(variant.ty().name, variant.tag, fields));
                }
                (Kind::Enum, parts)
            }
        };
        let id = self.add(ty.spelled(), ty.size, kind, parts);
        *self.ids.entry(ty.die).or_insert(id)
    }

    /// A number, or an enum whose variants have no fields.
    fn plain(&mut self, ty: Ty) -> (Kind, Vec<Part>) {
        let mut parts = Vec::new();
        for (die, entry) in
            ty.die.children().filter(|(_, entry)| entry.tag() == dw::DW_TAG_enumerator)
        {
            let tag = entry.attr_value(dw::DW_AT_const_value).and_then(|value| match value {
                Value::Sdata(signed) => Some(signed as u64),
                value => value.udata_value(),
            });
            parts.push(self.variant(die.name().unwrap_or_default(), tag, Vec::new()));
        }
        let kind = match ty.name {
            _ if !parts.is_empty() => {
                parts.insert(0, self.tag(0, ty.size));
                Kind::Enum
            }
            "u8" | "u16" | "u32" | "u64" | "u128" | "usize" => Kind::Unsigned,
            "i8" | "i16" | "i32" | "i64" | "i128" | "isize" => Kind::Signed,
            "f32" | "f64" => Kind::Float,
            "bool" => Kind::Bool,
            "char" => Kind::Char,
            name if name.contains("fn(") => Kind::Pointer,
            _ => Kind::Opaque,
        };
        (kind, parts)
    }

    /// The insides of libraries' wrappers and containers are left out, as they are in paths.
    fn structure(&mut self, ty: Ty) -> (Kind, Vec<Part>) {
        let is_fat = ty.member("data_ptr").or(ty.member("vtable")).is_some()
            && (ty.name.starts_with(['&', '*']) || ty.name.starts_with("alloc::boxed::Box<"));
        if !is_fat && !rules::is_wrapper(ty) {
            return (Kind::Struct, self.fields(ty));
        }
        let name = ty.spelled();
        let is_text = matches!(&*name, "String" | "PathBuf" | "OsString" | "&str" | "&mut str")
            || matches!(&*name, "Box<str>" | "Rc<str>" | "Arc<str>");
        let is_slice = ty.is("alloc::vec::", "Vec") || is_fat && ty.member("length").is_some();
        let pointer =
            first_pointer(ty).map(|(offset, member)| Part { offset, ..self.part("", member) });
        let length = ty.find("len").or(ty.find("length")).filter(|_| is_text || is_slice);
        let inner = ty.member("data").or(ty.member("value")).or(ty.wrapped());
        let is_container =
            is_fat || rules::facade(ty).is_some() || ty.full_name().starts_with("alloc::");
        match (pointer, length, inner) {
            (Some(pointer), Some(length), _) => (
                if is_text { Kind::Str } else { Kind::Slice },
                vec![pointer, self.part("", length)],
            ),
            (Some(pointer), ..) if is_container => (Kind::Struct, vec![pointer]),
            (.., Some(inner)) => (Kind::Struct, vec![self.part("", inner)]),
            _ => (Kind::Struct, self.fields(ty)),
        }
    }

    fn fields(&mut self, ty: Ty) -> Vec<Part> {
        let filled = ty.members.iter().filter(|member| member.ty().size > 0);
        filled.map(|&member| self.part(member.name.trim_start_matches("__"), member)).collect()
    }

    fn part(&mut self, name: &str, member: Member) -> Part {
        Part { name: name.into(), offset: member.offset, layout: self.of(member.ty()), tag: None }
    }

    fn tag(&mut self, offset: u64, size: u64) -> Part {
        let layout = self.add(String::new(), size.min(8), Kind::Unsigned, Vec::new());
        Part { offset, layout, ..Part::default() }
    }

    fn variant(&mut self, name: &str, tag: Option<u64>, fields: Vec<Part>) -> Part {
        Part { layout: self.add(name.into(), 0, Kind::Struct, fields), tag, ..Part::default() }
    }

    fn add(&mut self, name: String, size: u64, kind: Kind, parts: Vec<Part>) -> LayoutId {
        self.all.push(Layout { name, size, kind, parts });
        LayoutId::new(self.all.len() - 1)
    }
}

/// The shallowest thin pointer that a struct has in every state, with its offset.
fn first_pointer(ty: Ty) -> Option<(u64, Member)> {
    let mut queue = VecDeque::from([(0, ty)]);
    loop {
        let (start, outer) = queue.pop_front()?;
        for &member in &outer.members {
            match member.ty().shape {
                Shape::Pointer(_) => return Some((start + member.offset, member)),
                Shape::Struct => queue.push_back((start + member.offset, member.ty())),
                _ => {}
            }
        }
    }
}
