from source_trees import bench

__all__ = ["bench"]
