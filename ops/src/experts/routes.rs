//! Where a rank's own tokens go.

use std::ops::Range;

use symheap_core::Fault;

use super::Shape;

/// The row that a slot of a token stands for.
#[derive(Clone, Copy)]
pub struct Route {
    pub expert: u32,
    /// Which of this rank's rows for that expert it is.
    pub nth: u32,
}

/// An empty table that takes `len` entries. A layout may ask for more than there is.
pub fn with_room<T>(len: usize) -> Result<Vec<T>, Fault> {
    let mut table = Vec::new();
    let refuse =
        |error| Fault::new("keep its tokens' routes", format!("{error}; lower max_tokens"));
    table.try_reserve_exact(len).map(|()| table).map_err(refuse)
}

/// A token that names an expert which does not exist.
#[derive(Debug, PartialEq)]
pub struct Stray {
    pub token: usize,
    pub id: i64,
}

/// A rank's rows are *listed* by expert, and then by token.
pub struct Routes {
    shape: Shape,
    /// For each slot of each token.
    slots: Vec<Option<Route>>,
    /// Where each expert's rows start in the list, and where the last one's end. Then the list: for
    /// each row, the first slot that names it. Peers get this as it is.
    listing: Vec<u32>,
}

impl Routes {
    pub fn new(shape: Shape) -> Result<Self, Fault> {
        let slots = shape.max_tokens * shape.top_k;
        Ok(Self { shape, slots: with_room(slots)?, listing: with_room(shape.experts + 1 + slots)? })
    }

    /// Replaces the routes by those of `ids`, which has `top_k` for each token.
    pub fn list(&mut self, ids: &[impl Copy + Into<i64>]) -> Result<(), Stray> {
        let Self { shape: Shape { experts, top_k, .. }, ref mut slots, ref mut listing } = *self;
        slots.clear();
        listing.clear();
        listing.resize(experts + 1, 0);
        for (token, ids) in ids.chunks(top_k).enumerate() {
            for id in ids.iter().map(|&id| id.into()) {
                if !(-1..experts as i64).contains(&id) {
                    return Err(Stray { token, id });
                }
                let route = u32::try_from(id).ok().map(|expert| {
                    let mut earlier = slots[token * top_k..].iter().flatten();
                    earlier.find(|it| it.expert == expert).copied().unwrap_or_else(|| {
                        let count = &mut listing[expert as usize + 1];
                        *count += 1;
                        Route { expert, nth: *count - 1 }
                    })
                });
                slots.push(route);
            }
        }
        (0..experts).for_each(|expert| listing[expert + 1] += listing[expert]);
        listing.resize(experts + 1 + listing[experts] as usize, 0);
        let (starts, list) = listing.split_at_mut(experts + 1);
        // Backwards, so that the first of a token's equal slots is the one that stays.
        for (slot, route) in slots.iter().enumerate().rev() {
            if let Some(Route { expert, nth }) = *route {
                list[(starts[expert as usize] + nth) as usize] = slot as u32;
            }
        }
        Ok(())
    }

    pub fn listing(&self) -> &[u32] {
        &self.listing
    }

    /// Where the row of `route` is in the list.
    pub fn position(&self, route: Route) -> usize {
        (self.listing[route.expert as usize] + route.nth) as usize
    }

    /// Each token's slots.
    pub fn tokens(&self) -> impl Iterator<Item = &[Option<Route>]> {
        self.slots.chunks(self.shape.top_k)
    }

    /// The runs of adjacent tokens that name any of `experts`.
    pub fn runs_for(&self, experts: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let is_theirs = move |it: &Route| experts.contains(&(it.expert as usize));
        let goes = move |(token, slots): (usize, &[Option<Route>])| {
            slots.iter().flatten().any(&is_theirs).then_some(token)
        };
        let mut tokens = self.tokens().enumerate().filter_map(goes).peekable();
        std::iter::from_fn(move || {
            let start = tokens.next()?;
            let end = (start + 1..).find(|next| tokens.next_if_eq(next).is_none())?;
            Some(start..end)
        })
    }
}
