//! The steps of paths. Plans make many, and only those that an edge uses become fields.

use std::collections::HashMap;
use std::num::NonZeroU32;

use heapsight_format::{Field, FieldId};

use super::types::Ty;
use crate::TypeTable;

#[derive(Default)]
pub struct Steps {
    steps: Vec<Step>,
    ids: HashMap<(Option<StepId>, String, &'static str), StepId>,
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StepId(NonZeroU32);

struct Step {
    parent: Option<StepId>,
    text: String,
    ty: Ty,
    field: Option<FieldId>,
}

impl Steps {
    pub fn add(&mut self, parent: Option<StepId>, text: String, ty: Ty) -> StepId {
        *self.ids.entry((parent, text.clone(), ty.full_name())).or_insert_with(|| {
            self.steps.push(Step { parent, text, ty, field: None });
            StepId(NonZeroU32::MIN.saturating_add(self.steps.len() as u32 - 1))
        })
    }

    pub fn field(&mut self, id: StepId, names: &mut TypeTable) -> FieldId {
        let index = id.0.get() as usize - 1;
        self.steps[index].field.unwrap_or_else(|| {
            let parent = self.steps[index].parent.map(|parent| self.field(parent, names));
            let step = &mut self.steps[index];
            let type_id = Some(names.known(&step.ty.spelled()));
            self.fields.push(Field { parent, step: step.text.clone(), type_id });
            *step.field.insert(FieldId::new(self.fields.len() - 1))
        })
    }
}
