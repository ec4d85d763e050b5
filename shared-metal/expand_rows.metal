// The row of each entry of a compressed pattern; zero for one that belongs to none.
if (item < size) out[item] = max(sparse::row_of(indptr, 1, rows, size, item), 0);
