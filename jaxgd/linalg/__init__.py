"""Small factorisations, conjugate gradients, extreme eigenvalues and the scaling of Hessians."""
