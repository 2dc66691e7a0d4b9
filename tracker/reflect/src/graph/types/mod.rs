//! The layouts of types, read from debug info when they are first needed.

mod catalog;
mod read;

use std::cell::{OnceCell, RefCell};
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

pub use catalog::Catalogs;

use crate::dwarf::Die;
use crate::spell;

/// Like the debug info that they come from, types are never freed.
pub type Ty = &'static Type;

pub struct Type {
    pub die: Die,
    /// Without its own module, but with its arguments' modules: `Vec<app::Row, alloc::alloc::Global>`.
    pub name: &'static str,
    pub size: u64,
    pub align: u64,
    pub shape: Shape,
    /// The fields in declaration order, or the variants.
    pub members: Vec<Member>,
    parameters: Vec<Member>,
    full_name: OnceCell<String>,
    has_pointers: OnceCell<bool>,
}

pub enum Shape {
    Plain,
    /// A thin pointer to data. Fat ones are structs.
    Pointer(Member),
    Array {
        element: Member,
        count: u64,
    },
    Struct,
    Union,
    /// A generic type whose members the compiler has left out. It does so where it meets `A<F<T>>` inside
    /// `A<T>`, for fear of types without end. Rust 1.88 does it to most recursive types.
    Hollow,
    /// An enum with one possible variant has no tag.
    Enum {
        tag: Option<Member>,
    },
}

#[derive(Clone, Copy)]
pub struct Member {
    pub name: &'static str,
    pub offset: u64,
    /// For a variant, the tag that selects it. The one that has none takes all other tags.
    pub tag: Option<u64>,
    pub die: Die,
    type_die: Die,
    types: &'static Types,
}

#[derive(Default)]
pub struct Types {
    known: RefCell<FxHashMap<Die, Ty>>,
    catalogs: catalog::ByUnit,
}

impl Types {
    pub fn get(&'static self, die: Die) -> Ty {
        self.known.borrow_mut().entry(die).or_insert_with(|| Box::leak(Box::new(self.read(die))))
    }

    /// A type that is hollow in one unit is often whole in another, which came to it by another way.
    fn read(&'static self, die: Die) -> Type {
        let is_hollow = |ty: &Type| matches!(ty.shape, Shape::Hollow);
        let ty = read::read(die, self);
        if !is_hollow(&ty) {
            return ty;
        }
        let mut others = self.catalogs.namesakes(die).map(|other| read::read(other, self));
        others.find(|other| other.size == ty.size && !is_hollow(other)).unwrap_or(ty)
    }
}

impl Type {
    /// With its module: `alloc::string::String`.
    pub fn full_name(&'static self) -> &'static str {
        self.full_name.get_or_init(|| match self.shape {
            Shape::Array { element, count } => format!("[{}; {count}]", element.ty().full_name()),
            Shape::Pointer(_) => self.name.into(),
            _ => self.die.qualified_name().unwrap_or_default(),
        })
    }

    pub fn spelled(&'static self) -> String {
        spell(self.full_name())
    }

    /// Its name without module and arguments: `Vec`.
    pub fn base_name(&self) -> &'static str {
        self.name.split_once('<').map_or(self.name, |(base, _)| base)
    }

    /// Whether it has this base name, and lies in a module or below it.
    pub fn is(&'static self, module: &str, base_name: &str) -> bool {
        self.base_name() == base_name && self.full_name().starts_with(module)
    }

    pub fn has_pointers(&self) -> bool {
        *self.has_pointers.get_or_init(|| match self.shape {
            _ if self.size < 8 => false,
            Shape::Plain => false,
            Shape::Pointer(_) | Shape::Hollow => true,
            Shape::Array { element, .. } => element.ty().has_pointers(),
            _ if self.is_atomic_word() || self.hides_pointers() => true,
            _ => self.members.iter().any(|part| part.ty().has_pointers()),
        })
    }

    /// Lock-free containers keep tagged pointers in these.
    pub fn is_atomic_word(&self) -> bool {
        matches!(self.name, "AtomicUsize" | "Atomic<usize>")
    }

    /// These types have only numbers, and a marker for the pointers that those stand for.
    fn hides_pointers(&self) -> bool {
        self.member("_marker").is_some()
            && self.die.qualified_name().is_some_and(|name| name.starts_with("crossbeam_epoch::"))
    }

    pub fn parameter(&self, name: &str) -> Option<Ty> {
        Some(self.parameters.iter().find(|parameter| parameter.name == name)?.ty())
    }

    pub fn member(&self, name: &str) -> Option<Member> {
        self.members.iter().find(|member| member.name == name).copied()
    }

    /// Follows a path such as `head.index`. Each name is sought at any depth, shallowest first, so
    /// that the wrappers which differ between versions of a library need no mention.
    pub fn find(&self, path: &str) -> Option<Member> {
        let (name, rest) = path.split_once('.').map_or((path, None), |(a, b)| (a, Some(b)));
        let mut queue = VecDeque::from(self.members.clone());
        loop {
            let member = queue.pop_front()?;
            if member.name == name {
                return rest.map_or(Some(member), |rest| member.find(rest));
            }
            queue.extend(member.ty().members.iter().map(|inner| inner.within(member)));
        }
    }

    /// The offset of the eight-byte number or pointer that a path leads to.
    pub fn word(&self, path: &str) -> Option<u64> {
        let member = self.find(path)?.bare();
        (member.ty().size == 8).then_some(member.offset)
    }

    /// What a thin pointer points at.
    pub fn pointee(&self) -> Option<Ty> {
        match self.shape {
            Shape::Pointer(pointee) => Some(pointee.ty()),
            _ => None,
        }
    }

    /// The element and the length of an array.
    pub fn array(&self) -> Option<(Ty, u64)> {
        match self.shape {
            Shape::Array { element, count } => Some((element.ty(), count)),
            _ => None,
        }
    }

    /// Its one member that takes up room. For an `Option`, that is `Some`.
    pub fn wrapped(&self) -> Option<Member> {
        let is_enum = matches!(self.shape, Shape::Enum { .. });
        let mut filled = self.members.iter().filter(|member| {
            let ty = member.ty();
            ty.size > 0 && !(is_enum && ty.members.is_empty())
        });
        filled.next().filter(|_| filled.next().is_none()).copied()
    }
}

impl Member {
    pub fn ty(&self) -> Ty {
        self.types.get(self.type_die)
    }

    /// As [`Type::find`], with an offset that counts from where this member's does.
    pub fn find(self, path: &str) -> Option<Self> {
        Some(self.ty().find(path)?.within(self))
    }

    /// What is left without the wrappers: the pointer in an `Option<NonNull<T>>`.
    pub fn bare(self) -> Self {
        self.ty().wrapped().map_or(self, |inner| inner.within(self).bare())
    }

    /// What it points at, if it is a thin pointer in any wrappers.
    pub fn pointee(self) -> Option<Ty> {
        self.bare().ty().pointee()
    }

    fn within(self, outer: Self) -> Self {
        Self { offset: outer.offset + self.offset, ..self }
    }
}
