"""Hoeffding trees and forests of them, in arrays of a fixed size."""
