//! A table with one axis for each side.

/// The cells are in the order of [`positions`].
#[derive(Clone, Debug)]
pub(crate) struct Grid<T> {
    /// The length of each axis.
    pub shape: Vec<usize>,
    pub cells: Vec<T>,
}

/// Every choice of one index on each axis. The last axis changes fastest.
pub(crate) fn positions(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> + use<'_> {
    (0..shape.iter().product()).map(move |mut rest: usize| {
        let mut position = vec![0; shape.len()];
        for (index, length) in position.iter_mut().zip(shape).rev() {
            *index = rest % length;
            rest /= length;
        }
        position
    })
}

pub(crate) fn shape_of<T>(axes: &[Vec<T>]) -> Vec<usize> {
    axes.iter().map(Vec::len).collect()
}

/// The item of each axis at a position.
pub(crate) fn items_at<T: Clone>(axes: &[Vec<T>], position: &[usize]) -> Vec<T> {
    let indices = axes.iter().zip(position);
    indices.map(|(axis, &index)| axis[index].clone()).collect()
}

/// Every two of `count` things, with the smaller index first.
pub(crate) fn pairs(count: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..count).flat_map(move |first| (first + 1..count).map(move |second| [first, second]))
}

impl<T> Grid<T> {
    pub fn from_fn(shape: Vec<usize>, mut cell: impl FnMut(&[usize]) -> T) -> Self {
        let cells = positions(&shape).map(|position| cell(&position)).collect();
        Self { shape, cells }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Vec<usize>, &T)> {
        positions(&self.shape).zip(&self.cells)
    }
}
